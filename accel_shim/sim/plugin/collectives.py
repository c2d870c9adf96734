"""Registers the vendor's collective backend: hccl, mccl or cncl."""

import os
from datetime import timedelta
from functools import partial
from typing import Any

import torch.distributed as dist

from .runtime import DEVICE_TYPE, PROFILE, native


def _create(rules: Any, store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    gloo: Any = dist.ProcessGroupGloo
    interfaces = filter(None, os.environ.get("GLOO_SOCKET_IFNAME", "").split(","))
    options = gloo._Options()
    # Left alone, gloo would listen on whatever address the host's name has.
    options._devices = [gloo.create_device(interface=name) for name in interfaces] or [
        gloo.create_device(hostname="127.0.0.1")
    ]
    options._timeout = timeout
    return native.collectives(PROFILE.collectives, gloo(store, rank, size, options), rules)


def _is_available() -> bool:
    return True


def register(rules: Any) -> None:
    if PROFILE.collectives and dist.is_available():
        dist.Backend.register_backend(PROFILE.collectives, partial(_create, rules), devices=[DEVICE_TYPE])
        setattr(dist, f"is_{PROFILE.collectives}_available", _is_available)
