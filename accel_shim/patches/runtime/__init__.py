"""The cards themselves: whether they are there, which is current, and what they are."""

from . import cards, properties

PATCHES = [*cards.PATCHES, *properties.PATCHES]
