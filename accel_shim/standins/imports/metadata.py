"""A stand-in's version, for code that finds the package and then asks importlib.metadata about it."""

from __future__ import annotations

from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from .. import offers, served
from . import access, installed


def find(package: str, name: str) -> list[Distribution]:
    return [_StandIn(package, name)] if access.may_have(package) and not installed.usable(package) else []


class _StandIn(Distribution):
    def __init__(self, package: str, name: str) -> None:
        fields = {"Name": name, "Version": served.version(package), "Summary": f"accel_shim's stand-in for {package}"}
        self._metadata = "Metadata-Version: 2.1\n" + "".join(f"{field}: {value}\n" for field, value in fields.items())

    def read_text(self, filename: str) -> str | None:
        return self._metadata if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return Path(offers.FOLDER, path)
