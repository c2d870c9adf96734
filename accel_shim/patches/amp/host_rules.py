"""CUDA's autocast rules for the ops that the CPU's autocast leaves alone, such as a sum, which overflows in half.

They act only inside a block that named "cuda", and are not registered until one is entered.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from ...engine.changes import Effect
from ...engine.patch import EMULATED, Patch
from ...state import state
from .. import dispatcher
from ..declare import on_host

# Which ops have a rule is read from the dispatcher. It does not say which rule, so the two rarer ones are named here.
IN_HALF = {
    *("_convolution", "convolution", "addmv", "addr", "mv", "einsum", "chain_matmul", "linalg_multi_dot"),
    *("lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell"),
}
IN_WIDEST = {"addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "vdot", "index_put", "scatter_add", "tensordot"}
_NVIDIA_ONLY = ("cudnn_", "_cudnn_", "_thnn_fused_", "_scaled_dot_product_flash")


class _Kernels:
    allowed = False
    library: torch.library.Library | None = None


def ops_without_a_host_rule() -> list[str]:
    missing = dispatcher.aten_ops("AutocastCUDA") - dispatcher.aten_ops("AutocastCPU")
    return sorted(name for name in missing if not name.startswith(_NVIDIA_ONLY))


def register() -> None:
    kernels = state[_Kernels]
    if kernels.library is not None or not kernels.allowed:
        return
    with state.lock:
        if kernels.library is None:
            library = torch.library.Library("aten", "IMPL")
            for name in ops_without_a_host_rule():
                packet, _, overload = name.partition(".")
                op = getattr(getattr(torch.ops.aten, packet), overload or "default")
                library.impl(name, partial(_kernel, op, _rule(packet)), "AutocastCPU", with_keyset=True)
            kernels.library = library


def _rule(name: str) -> Callable[[list[Any]], torch.dtype | None]:
    return _half if name in IN_HALF else _widest if name in IN_WIDEST else _float32


def _half(arguments: list[Any]) -> torch.dtype:
    return torch.get_autocast_dtype("cpu")


def _widest(arguments: list[Any]) -> torch.dtype:
    half = _half(arguments)
    return half if all(value.dtype is half for value in arguments if _is_eligible(value)) else torch.float32


def _float32(arguments: list[Any]) -> torch.dtype | None:
    return None if any(isinstance(value, torch.dtype) for value in arguments) else torch.float32  # dtype= is obeyed


def _is_eligible(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.dtype is not torch.float64


def _cast(value: Any, dtype: torch.dtype | None) -> Any:
    if isinstance(value, (list, tuple)):
        return [_cast(item, dtype) for item in value]
    return value.to(dtype) if dtype and _is_eligible(value) and value.is_cpu else value


def _kernel(op: Any, rule: Callable[[list[Any]], torch.dtype | None], keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not torch.is_autocast_enabled("cuda"):
        return op.redispatch(dispatcher.keys_after(keys, "AutocastCPU"), *args, **kwargs)
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(dispatcher.key("AutocastCPU"))):
        dtype = rule([*args, *kwargs.values()])
        return op(*_cast(args, dtype), **kwargs)


@contextmanager
def _allowing() -> Iterator[None]:
    kernels = state[_Kernels]
    kernels.allowed = True
    try:
        yield
    finally:
        if kernels.library is not None:
            dispatcher.unregister(kernels.library)
        kernels.allowed, kernels.library = False, None


PATCHES = [
    Patch(
        "torch:ops.aten",
        Effect(_allowing),
        EMULATED,
        "under CUDA's autocast, sum, softmax, exp, pow, layer_norm and the rest of its list run in float32",
        only_on=on_host,
        variant="autocast",
        needs=(
            *dispatcher.LISTS_OPS,
            *dispatcher.TAKES_KERNELS,
            "torch:_C._ExcludeDispatchKeyGuard",
            "torch:_C.DispatchKeySet",
        ),
    )
]
