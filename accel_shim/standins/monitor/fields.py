"""The fields of `nvidia-smi --query-gpu`."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from .cards import Figures


class Card(NamedTuple):
    index: int  # type: ignore[assignment]
    figures: Figures
    among: int


# Each raises KeyError where the vendor has no such figure.
_FIXED: dict[str, Callable[[Card], object]] = {
    "timestamp": lambda card: f"{datetime.now():%Y/%m/%d %H:%M:%S.%f}"[:-3],
    "count": lambda card: card.among,
    "index": lambda card: card.index,
    "name": lambda card: card.figures["name"],
    "uuid": lambda card: card.figures["uuid"],
}
_LIVE: dict[str, Callable[[Card], object]] = {
    "memory.total": lambda card: card.figures["memory"][1] >> 20,
    "memory.used": lambda card: (card.figures["memory"][1] >> 20) - (card.figures["memory"][0] >> 20),
    "memory.free": lambda card: card.figures["memory"][0] >> 20,
    "utilization.gpu": lambda card: card.figures["utilization"],
    "utilization.memory": lambda card: card.figures["memory_usage"],
    "temperature.gpu": lambda card: card.figures["temperature"],
    "power.draw": lambda card: f"{card.figures['power_draw'] / 1000:.2f}",
    "clocks.current.sm": lambda card: card.figures["clock_rate"],
}
SERVED = _FIXED | _LIVE

_SYNONYMS = {
    "gpu_name": "name",
    "gpu_uuid": "uuid",
    "gpu_serial": "serial",
    "gpu_bus_id": "pci.bus_id",
    "clocks.gr": "clocks.current.graphics",
    "clocks.sm": "clocks.current.sm",
    "clocks.mem": "clocks.current.memory",
}
_NOT_AVAILABLE = (
    *("driver_version", "vbios_version", "serial", "compute_cap", "compute_mode", "persistence_mode", "pstate"),
    *("display_active", "display_mode", "display_attached", "fan.speed", "memory.reserved", "enforced.power.limit"),
    *("temperature.memory", "temperature.gpu.tlimit", "power.draw.average", "power.draw.instant", "power.management"),
    *("power.limit", "power.default_limit", "power.min_limit", "power.max_limit"),
    *("utilization.encoder", "utilization.decoder", "utilization.jpeg", "utilization.ofa"),
)
_FAMILIES_NOT_AVAILABLE = (
    *("accounting", "clocks", "clocks_event_reasons", "clocks_throttle_reasons", "driver_model", "ecc", "encoder"),
    *("fabric", "gom", "gsp", "inforom", "mig", "pci", "pcie", "remapped_rows", "retired_pages"),
)
_UNITS = {"memory.": "MiB", "utilization.": "%", "fan.": "%", "power.": "W", "enforced.": "W", "clocks.": "MHz"}


def is_known(name: str) -> bool:
    family, dot, _ = name.partition(".")
    return name in (*SERVED, *_SYNONYMS, *_NOT_AVAILABLE) or bool(dot and family in _FAMILIES_NOT_AVAILABLE)


def is_live(name: str) -> bool:
    return _SYNONYMS.get(name, name) in _LIVE


def heading(name: str) -> str:
    return _SYNONYMS.get(name, name) + (f" [{unit(name)}]" if unit(name) else "")


def unit(name: str) -> str:
    return next((unit for prefix, unit in _UNITS.items() if name.startswith(prefix)), "")


def read(card: Card, name: str, suffix: str = "", otherwise: str = "N/A") -> str:
    try:
        return f"{SERVED[_SYNONYMS.get(name, name)](card)}{suffix}"
    except KeyError:
        return otherwise
