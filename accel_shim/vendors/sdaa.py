"""Tecorigin, through torch_sdaa."""

from __future__ import annotations

from ..targets.vendor import Vendor

VENDOR = Vendor("sdaa", "Tecorigin", plugin="torch_sdaa", backend="tccl", visible_variables=("SDAA_VISIBLE_DEVICES",))
