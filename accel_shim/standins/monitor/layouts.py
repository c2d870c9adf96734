"""What nvidia-smi prints. Scripts cut and search this text, so its rows and columns are the real program's."""

from __future__ import annotations

import time

from . import fields
from .fields import Card, read

_WIDTHS = (41, 24, 22)
_WIDTH = sum(_WIDTHS) + 2


def listing(cards: list[Card]) -> str:
    return "\n".join(f"GPU {card.index}: {read(card, 'name')} (UUID: {read(card, 'uuid')})" for card in cards)


def csv(cards: list[Card], names: list[str], with_units: bool) -> str:
    suffixes = {name: f" {fields.unit(name)}".rstrip() if with_units else "" for name in names}
    return "\n".join(", ".join(read(card, name, suffixes[name], "[N/A]") for name in names) for card in cards)


def memory(cards: list[Card]) -> str:
    lines = ["", "==============NVSMI LOG==============", "", f"{'Timestamp':42}: {time.asctime()}"]
    lines += [f"{'Driver Version':42}: N/A", "", f"{'Attached GPUs':42}: {cards[0].among}"]
    for card in cards:
        lines += [f"GPU {card.index}", "    FB Memory Usage"]
        lines += [
            f"        {what:34}: {read(card, f'memory.{what.lower()}', ' MiB')}" for what in ("Total", "Used", "Free")
        ]
        lines.append("")
    return "\n".join(lines)


def table(cards: list[Card]) -> str:
    rule = "+" + "+".join("-" * width for width in _WIDTHS) + "+"
    title = f"NVIDIA-SMI N/A (accel_shim's stand-in, on {cards[0].figures['type']})"
    lines = [
        time.asctime(),
        "+" + "-" * _WIDTH + "+",
        _row([(title, "Driver Version: N/A  CUDA Version: N/A")], [_WIDTH]),
        f"|{rule[1:]}",
        _row([("GPU  Name", "Persistence-M"), ("Bus-Id", "Disp.A"), ("", "Volatile Uncorr. ECC")]),
        _row([("Fan  Temp   Perf", "Pwr:Usage/Cap"), ("", "Memory-Usage"), ("GPU-Util", "Compute M.")]),
        _row([("", ""), ("", ""), ("", "MIG M.")]),
        "|" + "+".join("=" * width for width in _WIDTHS) + "|",
    ]
    for card in cards:
        name = read(card, "name")
        name = name if len(name) <= 29 else f"{name[:26]}..."
        sensors = f"N/A  {read(card, 'temperature.gpu', 'C'):>4}    N/A", f"{read(card, 'power.draw', 'W')} /  N/A"
        used = f"{read(card, 'memory.used', 'MiB')} / {read(card, 'memory.total', 'MiB'):>9}"
        lines += [
            _row([(f"{card.index:3}  {name}", "N/A"), ("N/A", "N/A"), ("", "N/A")]),
            _row([sensors, ("", used), (f"{read(card, 'utilization.gpu', '%'):>7}", "N/A")]),
            _row([("", ""), ("", ""), ("", "N/A")]),
            rule,
        ]
    return "\n".join([*lines, "", lines[1], _row([("Processes: N/A", "")], [_WIDTH]), lines[1]])


def _row(cells: list[tuple[str, str]], widths: tuple[int, ...] | list[int] = _WIDTHS) -> str:
    """Each cell has a text at its left and one at its right."""
    texts = (left + right.rjust(width - 2 - len(left)) for (left, right), width in zip(cells, widths, strict=True))
    return f"| {' | '.join(texts)} |"
