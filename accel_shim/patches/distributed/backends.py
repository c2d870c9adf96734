"""The backends inside a process group, which torch has no public way to reach."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

NEEDS = tuple(
    f"torch.distributed:ProcessGroup.{name}"
    for name in ("_get_backend", "_device_types", "_register_backend", "_set_default_backend")
)


def of(group: Any, device: torch.device) -> Any:
    return group._get_backend(device) if torch.device(device.type) in group._device_types else None


def gloo_of(group: Any) -> Any:
    backend = of(group, torch.device("cpu"))
    return backend if backend is not None and backend.name() == "gloo" else None


def use_gloo(group: Any, device: torch.device, gloo: Any) -> None:
    group._register_backend(device, dist.ProcessGroup.BackendType.GLOO, gloo)


def set_default(group: Any, name: str) -> None:
    group._set_default_backend(dist.Backend.backend_type_map[name])
