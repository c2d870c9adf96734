"""CUDA's autocast rules on the CPU, whose own leave a sum in half, where it overflows, and refuse some of CUDA's calls.

They act only inside a block that named "cuda", and are not registered until one is entered.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch

from ...engine.changes import Effect
from ...engine.patch import EMULATED, Function, Patch
from ...state import state
from .. import dispatcher
from ..declare import on_host
from ..placement import sides

# Which ops have a rule is read from the dispatcher. It does not say which rule, so the two rarer ones are named here.
IN_HALF = {
    *("_convolution", "convolution", "addmv", "addr", "mv", "einsum", "chain_matmul", "linalg_multi_dot"),
    *("lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell"),
}
IN_WIDEST = {
    *("addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "vdot", "index_put", "scatter_add", "tensordot"),
    "grid_sampler",
}
_NVIDIA_ONLY = ("cudnn_", "_cudnn_", "_thnn_fused_", "_scaled_dot_product_flash")
# On CUDA these reach cuDNN, which has the rule.
RECURRENT = [f"{name}.{form}" for name in ("lstm", "gru", "rnn_tanh", "rnn_relu") for form in ("input", "data")]
# Of the ops that only the CPU casts, those that CUDA runs in half. The rest, such as linalg's, it refuses.
_AS_GIVEN = re.compile(r"cat|stack|index_copy|trace|view_as_complex|fake_quantize.*|grid_sampler_.*|.*(pool|pad)\dd")

Rule = Callable[[list[Any]], torch.dtype | None]


class _Kernels:
    allowed = False
    library: torch.library.Library | None = None


def register() -> None:
    kernels = state[_Kernels]
    if kernels.library is not None or not kernels.allowed:
        return
    with state.lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        if kernels.library is None:
            library = torch.library.Library("aten", "IMPL")
            for name, kernel in _kernels():
                library.impl(name, kernel, "AutocastCPU", with_keyset=True)
            kernels.library = library


def _kernels() -> Iterator[tuple[str, Function]]:
    on_cuda, on_cpu = dispatcher.aten_ops("AutocastCUDA"), dispatcher.aten_ops("AutocastCPU")
    for name in sorted(on_cuda | on_cpu | set(RECURRENT)):
        packet, _, overload = name.partition(".")
        op = getattr(getattr(torch.ops.aten, packet), overload or "default")
        if name not in on_cpu and not name.startswith(_NVIDIA_ONLY):
            rule = _half if packet in IN_HALF or name in RECURRENT else _widest if packet in IN_WIDEST else _float32
            yield name, partial(_kernel, op, rule, partial(_pass_on, op))
        elif name in on_cpu and hasattr(torch.library, "get_kernel"):  # which older torch lacks, so keeps its rule
            own = torch.library.get_kernel(op, "AutocastCPU").call_boxed
            if name not in on_cuda and _AS_GIVEN.fullmatch(name):
                yield name, partial(_as_given, op, own)
            else:
                yield name, partial(_kernel, op, _widest if packet in IN_WIDEST else None, own)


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


def _pass_on(op: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    return op.redispatch(dispatcher.keys_after(keys, "AutocastCPU"), *args, **kwargs)


def _kernel(op: Any, rule: Rule | None, own: Function, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`own` is what the CPU's autocast does. With no `rule`, CUDA's does the same."""
    if not torch.is_autocast_enabled("cuda"):
        return own(keys, *args, **kwargs)
    if _is_for_the_host(args):
        return sides.mark(_without_autocast(op, args, kwargs), sides.HOST)
    if rule is None:
        return own(keys, *args, **kwargs)
    return _without_autocast(op, _cast(args, rule([*args, *kwargs.values()])), kwargs)


def _as_given(op: Any, own: Function, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    if torch.is_autocast_enabled("cuda"):
        with suppress(NotImplementedError):  # the CPU has no kernel in half, which is why it casts
            return _without_autocast(op, args, kwargs)
    return own(keys, *args, **kwargs)


def _is_for_the_host(args: tuple[Any, ...]) -> bool:
    return any(type(arg) is torch.Tensor and arg.ndim and sides.of(arg) == sides.HOST for arg in args[:2])


def _without_autocast(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    with dispatcher.excluding("AutocastCPU"):
        return op(*args, **kwargs)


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
        "CUDA's autocast follows CUDA's lists: a sum runs in float32, an RNN in half, and cat as it is given",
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
