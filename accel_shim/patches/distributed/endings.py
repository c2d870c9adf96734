"""A program that ends cleanly on NCCL must end cleanly on gloo.

gloo's threads need the GIL to let go of their last task, just after its caller has been told that it is done. So the
process hangs if the group is destroyed at that moment by code that holds the GIL, and aborts if Python is exiting.
"""

from __future__ import annotations

import weakref
from typing import Any

_held: list[tuple[weakref.ref[Any], Any]] = []


def outlive(group: Any, owner: object) -> None:
    pass


def release_idle_groups() -> None:
    pass
