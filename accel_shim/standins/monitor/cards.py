"""Read the cards in this process. Like NVML, it sees every card, whatever CUDA_VISIBLE_DEVICES says.

On the CPU no torch is imported.
"""

from __future__ import annotations

import gc
import json
import os
import platform
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...errors import ShimError
from ...settings import forced_device
from ...variables import ANNOUNCED, TOGGLE

if TYPE_CHECKING:
    from ...targets.target import Target

# By name: "type", "name", "uuid", "memory" (free and total bytes), and torch.cuda's sensors. No key, no figure.
Figures = dict[str, Any]

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_SET_BY_THE_SHIM = "ACCEL_SHIM_SET_"
_SENSORS = ("memory_usage", "temperature", "power_draw", "clock_rate")


def is_on_host() -> bool:
    """Whether the job is known to run on the CPU."""
    return (forced_device() or os.environ.get(ANNOUNCED)) == "cpu"


def read_all(live: bool) -> list[Figures]:
    """`live` adds the figures that change, for which a card must be opened. Call it in a process that ends soon."""
    if is_on_host():
        return read_host(live)
    os.environ[TOGGLE] = "0"
    listed = os.environ.pop(_VISIBLE, None)
    for variable in carried_variables():
        del os.environ[variable]
    gc.disable()  # a fifth of the time of importing torch
    from ... import vendors

    target = vendors.target()
    if target.type == "cuda":
        raise ShimError("CUDA or ROCm is real here, so nothing stands in for NVIDIA's tools.")
    if target.type == "cpu":
        os.environ.update({} if listed is None else {_VISIBLE: listed})
        return read_host(live)
    if not target.cards_are_fixed:  # a process that opens such a card takes it from the job
        return [{"type": target.type, "name": target.vendor.title} for _ in range(target.count())]
    return [read_card(target, card, live) for card in range(target.count())]


def read_card(target: Target, card: int, live: bool) -> Figures:
    readers: dict[str, Callable[[], Any]] = {"uuid": lambda: str(target.properties(card).get("uuid", "")) or None}
    if live:
        readers |= {"memory": lambda: target.memory_info(card), "utilization": lambda: target.utilization(card)}
        readers |= {name: lambda name=name: round(target.call(name, card)) for name in _SENSORS}
    figures = {"type": target.type, "name": target.name(card)}
    for name, read in readers.items():
        with suppress(ShimError, RuntimeError):  # the vendor has no such figure, or not for this card
            if (value := read()) is not None:
                figures[name] = value
    return figures


def read_host(live: bool) -> list[Figures]:
    """Every card is the host. There are as many as the job's variables imply."""
    figures: Figures = {"type": "cpu", "name": _processor()}
    if live:
        import psutil

        memory = psutil.virtual_memory()
        figures |= {"memory": (memory.available, memory.total), "utilization": round(psutil.cpu_percent(interval=0.02))}
    listed = [int(entry) + 1 for entry in os.environ.get(_VISIBLE, "").split(",") if entry.strip().isdecimal()]
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    return [figures] * (max(len(listed), *listed) if listed else int(ranks) if ranks.isdecimal() else 1)


def carried_variables() -> dict[str, str]:
    """The vendor's variables that the shim has set from CUDA's."""
    return {name: value for name, value in os.environ.items() if os.environ.get(_SET_BY_THE_SHIM + name) == value}


def print_as_json() -> None:
    """For a parent that must not open the cards itself. A plugin may print too, so this has a line of its own."""
    print("\n" + json.dumps(read_all(live="--live" in sys.argv)), flush=True)


def _processor() -> str:
    with suppress(OSError):
        if match := re.search(r"^model name\s*:\s*(.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return match[1]
    return platform.processor() or platform.machine()
