"""Runs an op on host copies of its arguments, for the few that the backend's zero-copy twins cannot serve."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only


def overload(name: str) -> Any:
    """The op that the dispatcher calls "add.out"."""
    packet, _, variant = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), variant or "default")


def run_by_copy(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """An argument that the op returns is one that it wrote to, so that copy is carried back."""
    tensors = {id(leaf): leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)}
    devices = list(dict.fromkeys(x.device for x in tensors.values() if x.dim() or not x.is_cpu))
    if len(devices) > 1:
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{devices[0]} and {devices[1]}! (in {op})"
        )
    copies = {key: x.detach().cpu() for key, x in tensors.items()}
    originals = {id(copy): tensors[key] for key, copy in copies.items()}

    def to_card(result: Tensor) -> Tensor:
        moved = result.to(devices[0])
        original = originals.get(id(result))
        if original is None:
            return moved
        if original.layout != torch.sparse_coo:  # whose copy_ resizes
            original.resize_as_(moved) if original.layout == torch.strided else original.resize_as_sparse_(moved)
        return original.copy_(moved)

    args, kwargs = tree_map_only(Tensor, lambda x: copies[id(x)], (args, kwargs))
    with torch._C._DisableAutocast():
        return tree_map_only(Tensor, to_card, op(*args, **kwargs))
