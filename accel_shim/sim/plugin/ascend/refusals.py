"""torch's ops that the plugin refuses, outright or for some arguments. The messages are the plugin's."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor

from ..kernels import Kernels
from ..runtime import KEY
from .checks import require

ABSENT_FOR_COO = (
    *("addmm", "addmm.out", "addmm_", "mm", "mm.out", "mv", "bmm", "bmm.out", "hspmm", "hspmm.out", "sspaddmm.out"),
    *("index_select", "_sparse_softmax", "_sparse_log_softmax", "_sparse_sparse_matmul", "_sparse_sum_backward"),
)
ABSENT_FOR_CSR = (
    *("add.out", "addmm", "addmm.out", "mm", "mm.out", "addmv.out", "triangular_solve.X"),
    *("sparse_sampled_addmm", "sparse_sampled_addmm.out", "_sparse_mm_reduce_impl"),
)


def _absent_for_coo(name: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError(f"CAUTION: The operator 'aten::{name}' is not currently supported on the NPU backend.")


def _absent_for_csr(name: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(f"Could not run 'aten::{name}' with arguments from the 'SparseCsrnpu' backend.")


def _unsafe_to_autocast(*args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError(
        "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast. "
        "Use binary_cross_entropy_with_logits or BCEWithLogitsLoss."
    )


def _svd(x: Tensor, *args: Any, **kwargs: Any) -> None:
    require(x.dtype == torch.float32, f"svd_npu only supported Float, but get {x.dtype}")


def _bilinear(x: Tensor, *args: Any, **kwargs: Any) -> None:
    require(x.dtype != torch.float64, "upsample_binlinear_2d not support torch.fp64 dtypes")


def _fused_sgd(*args: Any, momentum: float, **kwargs: Any) -> None:
    require(momentum > 0, f"momentum must be positive, but got {momentum:g}")


ARGUMENT_CHECKS: dict[str, Callable[..., None]] = {
    "_linalg_svd.U": _svd,
    "upsample_bilinear2d.out": _bilinear,
    "_fused_sgd_": _fused_sgd,
}


def _checked(check: Callable[..., None], kernel: Any, *args: Any, **kwargs: Any) -> Any:
    check(*args, **kwargs)
    return kernel.call_boxed(torch.DispatchKeySet(getattr(torch.DispatchKey, KEY)), *args, **kwargs)


def kernels() -> Kernels:
    """Call it when the backend's own kernels are in place, since some of these hand on to them."""
    return {
        **{(name, f"Sparse{KEY}"): partial(_absent_for_coo, name) for name in ABSENT_FOR_COO},
        **{(name, f"SparseCsr{KEY}"): partial(_absent_for_csr, name) for name in ABSENT_FOR_CSR},
        **{
            (name, KEY): partial(_checked, check, torch.library.get_kernel(f"aten::{name}", KEY))
            for name, check in ARGUMENT_CHECKS.items()
        },
        ("binary_cross_entropy", f"Autocast{KEY}"): _unsafe_to_autocast,
    }
