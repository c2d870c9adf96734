"""CUDA graphs become the vendor's. Where there are none, capturing is an error: a replay must never do nothing."""

from __future__ import annotations

from contextlib import nullcontext
from itertools import count
from typing import Any, NoReturn

from ... import targets
from ...engine.changes import StandIn
from ...engine.patch import EMULATED, IGNORED, ROUTED, UNSUPPORTED, Fidelity, Patch
from ...targets.vendor import Vendor
from ..declare import cuda, listed, routed_else, unsupported

_WAY_OUT = "Call the model directly: a graph only saves launch time, so the results are the same."
_pool_ids = count(1)


def _refuse(name: str) -> NoReturn:
    raise targets.detected().lacks(name, _WAY_OUT)


class UncapturableGraph:
    """Programs often make a graph that an option then leaves unused, so making one is allowed."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        _refuse(f"CUDAGraph.{name}")

    def reset(self) -> None:
        """It holds nothing."""


def _has_graphs(vendor: Vendor) -> bool:
    return vendor.has(vendor.graph_class)


def _graph_class() -> type:
    target = targets.detected()
    return getattr(target.module, str(target.vendor.graph_class)) if _has_graphs(target.vendor) else UncapturableGraph


def _new_graph(keep_graph: bool = False) -> Any:
    target = targets.current()
    if not _has_graphs(target.vendor):
        return UncapturableGraph()
    return target.call(str(target.vendor.graph_class), keep_graph=keep_graph)


def _call(name: str, /, *args: Any, **options: Any) -> Any:
    target = targets.current()
    return target.call(name, *args, **options) if _has_graphs(target.vendor) and target.has(name) else _refuse(name)


def _capture(
    cuda_graph: Any, pool: Any = None, stream: Any = None, capture_error_mode: str = "global", *_: Any, **debugging: Any
) -> Any:
    # By name, because the vendors order them differently.
    return _call("graph", cuda_graph, pool=pool, stream=stream, capture_error_mode=capture_error_mode)


def _make_graphed(
    callables: Any, sample_args: Any, num_warmup_iters: int = 3, allow_unused_input: bool = False, pool: Any = None
) -> Any:
    options = {"allow_unused_input": allow_unused_input, "pool": pool}
    return _call("make_graphed_callables", callables, sample_args, num_warmup_iters, **options)


def _pool_handle() -> Any:
    target = targets.current()
    return target.call("graph_pool_handle") if target.has("graph_pool_handle") else (0, next(_pool_ids))


def _is_capturing() -> bool:
    target = targets.detected()
    return target.has("is_current_stream_capturing") and bool(target.call("is_current_stream_capturing"))


def _fidelity(vendor: Vendor) -> Fidelity:
    return ROUTED if _has_graphs(vendor) else UNSUPPORTED


_LABELS = "labels kernels for NVIDIA's profiler; none is recorded"
_RECORDED_LABELS = (
    "clear_kernel_annotations",
    "get_kernel_annotations",
    "get_kernel_py_stacks",
    "dump_kernel_py_stacks",
)
_HOOK = "a hook that only CUDA's own graphs call"
_MOMENTS = ("capture_start", "capture_end", "instantiate", "replay_start", "replay_end", "destroy")
_CAPTURES = "captures with the vendor's graph class"
PATCHES = [
    Patch("torch.cuda:CUDAGraph", StandIn(_graph_class, _new_graph), _fidelity, "the vendor's graph class", _WAY_OUT),
    Patch(
        "torch.cuda:graph",
        StandIn(lambda: getattr(targets.detected().module, "graph", UncapturableGraph), _capture),
        _fidelity,
        _CAPTURES,
        _WAY_OUT,
    ),
    cuda("make_graphed_callables", _make_graphed, _fidelity, _CAPTURES, _WAY_OUT),
    cuda("graph_pool_handle", _pool_handle, routed_else("graph_pool_handle", EMULATED), "a token for a memory pool"),
    cuda(
        "is_current_stream_capturing",
        _is_capturing,
        routed_else("is_current_stream_capturing", EMULATED),
        "the vendor's answer, else no",
    ),
    cuda("graph_annotations.is_available", bool, EMULATED, "no"),
    cuda("graph_annotations.mark_kernels", lambda *args, **kwargs: nullcontext(), IGNORED, _LABELS),
    *(listed(f"graph_annotations.{name}", IGNORED, _LABELS) for name in _RECORDED_LABELS),
    *(unsupported(f"graphs.register_graph_{moment}_hook", _HOOK) for moment in _MOMENTS),
    *(unsupported(name, _HOOK) for name in ("export_dot", "export_graph_data")),
]
