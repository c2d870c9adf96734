"""Streams, events and graphs: the vendor's where it has them."""

from . import graphs, routing

PATCHES = [*routing.PATCHES, *graphs.PATCHES]
