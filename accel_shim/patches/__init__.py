"""Every patch, in groups by subject. Each group is a module or package here that lists its records in PATCHES.

This file does not import torch, so that a mistyped group can be refused before torch is there.
"""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module

from ..engine.patch import Patch
from ..settings import refuse_unknown_patches

EXTENSIONS = "extensions"
# In the order of applying: where two groups patch one attribute, the later wraps the earlier.
GROUPS = (
    "placement",
    "runtime",
    "memory",
    "rng",
    "streams",
    "profiling",
    "nvidia",
    "amp",
    "legacy",
    "checkpoints",
    "float64",
    "data_parallel",
    "distributed",
    "accelerate",
    "transformers",
    "diffusers",
    "compilers",
    "transparency",
    EXTENSIONS,
)


def catalogue() -> dict[str, list[Patch]]:
    """Every record, by group. Those that were added from outside come last."""
    from .. import extensions

    ours = {group: import_module(f"{__name__}.{group}").PATCHES for group in GROUPS if group != EXTENSIONS}
    return {**ours, EXTENSIONS: extensions.added_patches()}


def refuse_unknown_groups(skip: Iterable[str]) -> None:
    """Patch names are dotted, and only known once torch is here. A mistyped group need not wait for that."""
    refuse_unknown_patches([name for name in skip if "." not in name], GROUPS)
