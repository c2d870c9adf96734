"""Sparse tensors, whose indices and values are dense tensors on the card."""

from functools import partial
from typing import Any

import torch

from .by_copy import overload, run_by_copy

# Like views, these only arrange the dense parts, so the CPU's kernels serve any device as they are.
STRUCTURAL = frozenset(
    {
        *("_sparse_coo_tensor_with_dims", "_sparse_coo_tensor_with_dims_and_tensors", "empty", "empty_like", "clone"),
        *("copy_", "copy_sparse_to_sparse_", "zero_", "zeros", "_coalesced_", "is_coalesced", "_nnz"),
        *("sparse_dim", "dense_dim", "_dimI", "_dimV"),
        *("resize_", "resize_as_sparse_", "sparse_resize_", "sparse_resize_and_clear_"),
    }
)


def _run(name: str, family: str, *args: Any, **kwargs: Any) -> Any:
    op = overload(name)
    if op.is_view or op._opname in STRUCTURAL:
        return op._op_dk(getattr(torch._C.DispatchKey, f"{family}CPU"), *args, **kwargs)
    return run_by_copy(op, *args, **kwargs)


def kernels(key: str) -> dict[tuple[str, str], Any]:
    """A kernel for each op that the CPU has for sparse tensors, under the device's dispatch `key`."""
    found = {}
    for family in ("Sparse", "SparseCsr"):
        for qualified in torch._C._dispatch_get_registrations_for_dispatch_key(f"{family}CPU"):
            space, _, name = qualified.partition("::")
            if space == "aten" and "pin" not in name:
                found[name, family + key] = partial(_run, name, family)
                if name.startswith("_to_sparse"):  # also of a dense tensor
                    found[name, key] = found[name, family + key]
    return found
