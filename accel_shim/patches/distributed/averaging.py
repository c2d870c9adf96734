"""ReduceOp.AVG as a sum, for collectives that lack it."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .staging import tensors_in
from .work import finished

# Operator -> the method of ProcessGroup that calls it, and the class of its options.
_METHODS = {
    "allreduce_": ("allreduce", "AllreduceOptions"),
    "allreduce_coalesced_": ("allreduce_coalesced", "AllreduceCoalescedOptions"),
    "reduce_": ("reduce", "ReduceOptions"),
    "reduce_scatter_": ("reduce_scatter", "ReduceScatterOptions"),
    "_reduce_scatter_base_": ("_reduce_scatter_base", "ReduceScatterOptions"),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter_tensor_coalesced", "ReduceScatterOptions"),
}


def average(operator: str, group: Any, operands: list[Any], root: int | None) -> Any:
    """As NCCL does: floats are divided first, so that half precision cannot overflow, and integers afterwards."""
    outputs, size = tensors_in(operands[0]), group.size()
    if any(tensor.dtype == torch.bool for tensor in outputs):
        raise TypeError("Cannot use ReduceOp.AVG with boolean inputs")
    method, options_class = _METHODS[operator]
    options = getattr(dist.distributed_c10d, options_class)()  # whose operation is a sum
    if root is not None:
        options.rootRank = root
    with torch.no_grad():
        shares = _shares(operands[-1], size)
        if work := getattr(group, method)(*operands[:-1], shares, options):
            work.wait()
    if root in (None, group.rank()):
        totals = shares if len(operands) == 1 else outputs
        with torch.inference_mode():
            for output, total in zip(outputs, totals, strict=True):
                output.data.copy_(total.div(size, rounding_mode="trunc") if _is_integral(total) else total)
    return finished(outputs)


def _shares(operand: Any, size: int) -> Any:
    if not isinstance(operand, Tensor):
        return [_shares(item, size) for item in operand]
    return operand.clone() if _is_integral(operand) else operand / size


def _is_integral(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())
