"""nvtx and the switches for Nsight. They only annotate, so without a counterpart doing nothing is correct."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NoReturn

from ... import targets
from ...engine.changes import Replace
from ...engine.patch import EMULATED, IGNORED, ROUTED, Fidelity, Patch
from ...targets.vendor import Vendor
from ..declare import cuda, nothing, probe

_UNTRACKED = -2  # what nvtx returns for a range's depth when no profiler is attached


def _mark(name: str, *args: Any, otherwise: int = _UNTRACKED) -> int:
    target = targets.detected()
    markers = getattr(target.module, str(target.vendor.marker_module), None)
    result = getattr(markers, name)(*args) if hasattr(markers, name) else None
    return result if isinstance(result, int) else otherwise


def _range_end(range_id: int) -> None:
    _mark("range_end", range_id)


def _instant(msg: str) -> None:
    _mark("mark", msg)


@contextmanager
def _range(msg: str, *args: Any, **kwargs: Any) -> Iterator[None]:
    range_id = _mark("range_start", msg.format(*args, **kwargs), otherwise=0)
    try:
        yield
    finally:
        _range_end(range_id)


class Runtime:
    """What torch.cuda.cudart() is nearly always used for."""

    def cudaProfilerStart(self) -> int:
        return 0

    cudaProfilerStop = cudaProfilerStart

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise targets.detected().lacks(f"cudart().{name}")


def _check_error(res: int) -> None:
    if res != 0:
        raise RuntimeError(f"CUDA error code {res}")


def _fidelity(vendor: Vendor) -> Fidelity:
    return ROUTED if vendor.has(vendor.marker_module) else IGNORED


_MARKS = "a mark for the vendor's profiler, where it has marks"
_RECORD = "torch.profiler.record_function(name)"
_NSIGHT = "only tells NVIDIA's profiler when to record"
PATCHES = [
    cuda("nvtx.range_push", lambda msg: _mark("range_push", msg), _fidelity, _MARKS, _RECORD),
    cuda("nvtx.range_pop", lambda: _mark("range_pop"), _fidelity, _MARKS, _RECORD),
    cuda("nvtx.range_start", lambda msg: _mark("range_start", msg, otherwise=0), _fidelity, _MARKS, _RECORD),
    cuda("nvtx.range_end", _range_end, _fidelity, _MARKS, _RECORD),
    cuda("nvtx.range", _range, _fidelity, _MARKS, _RECORD),
    cuda("nvtx.mark", _instant, _fidelity, _MARKS, _RECORD),
    cuda("profiler.init", nothing, IGNORED, _NSIGHT),
    cuda("profiler.start", nothing, IGNORED, _NSIGHT),
    cuda("profiler.stop", nothing, IGNORED, _NSIGHT),
    cuda("profiler.profile", nullcontext, IGNORED, _NSIGHT),
    probe("cudart", Runtime, EMULATED, "cudaProfilerStart and cudaProfilerStop are ignored; the rest is unsupported"),
    cuda("check_error", _check_error, EMULATED, "raises unless the code is 0"),
    Patch("torch.autograd.profiler:emit_nvtx.__enter__", Replace(lambda self: self), IGNORED, _NSIGHT, _RECORD),
    Patch("torch.autograd.profiler:emit_nvtx.__exit__", Replace(lambda self, *error: False), IGNORED, _NSIGHT, _RECORD),
]
