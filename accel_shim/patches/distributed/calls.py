"""Passing a call on to torch.distributed. Its signatures are not asked, because vendors' wrappers misreport them."""

from __future__ import annotations

from typing import Any

from ... import targets
from ...engine.arguments import Call
from ...engine.patch import Function


def forward(call: Call, function: Function) -> Any:
    """Arguments that a vendor's narrower wrapper would refuse go to torch's function beneath it."""
    if cuda_in_use() and hasattr(function, "__wrapped__") and not call.fits(function):
        function = function.__wrapped__
    return call.to(function)


def cuda_in_use() -> bool:
    """Has the program asked for a CUDA card or for nccl? Until it has, whatever torch refuses stays refused."""
    return targets.detected().in_use


def allow_host(original: Function, /, *args: Any, **kwargs: Any) -> None:
    """A wrapper for one of torch's checks that does nothing but refuse the CPU."""
    if not cuda_in_use():
        original(*args, **kwargs)
