"""Reductions in a dtype that a vendor's collectives can move and cannot reduce. Each rank gathers, and reduces."""

from __future__ import annotations

from functools import reduce
from typing import Any

import torch
import torch.distributed as dist

from .staging import tensors_in
from .work import finished

_STEPS: dict[str, Any] = {"SUM": torch.add, "PRODUCT": torch.mul, "MIN": torch.minimum, "MAX": torch.maximum}


def reduce_by_gathering(operator: str, group: Any, operands: list[Any], op: Any, root: int | None) -> Any:
    """The Work, or None for an operation that is left to the vendor. Every rank goes in order, so all agree."""
    step = next((step for name, step in _STEPS.items() if op == getattr(dist.ReduceOp, name)), None)
    if step is None:
        return None
    outputs = tensors_in(operands[0])
    sources = operands[-1] if isinstance(operands[-1], list) else [operands[-1]]
    for output, source in zip(outputs, sources, strict=True):
        parts = [part.detach().reshape(-1) for part in tensors_in(source)]
        mine = torch.cat(parts)
        rows = [torch.empty_like(mine) for _ in range(group.size())]
        group.allgather([rows], [mine]).wait()
        total = reduce(step, rows)
        if "reduce_scatter" in operator:
            sizes = [part.numel() for part in parts] if isinstance(source, list) else [output.numel()] * group.size()
            total = total.split(sizes)[group.rank()]
        if root in (None, group.rank()):
            with torch.inference_mode():
                output.data.copy_(total.view(output.shape))
    return finished(outputs)
