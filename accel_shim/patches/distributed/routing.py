"""Steps into the collectives of groups that need help.

That is done in the dispatcher, because DDP's reducer and the functional collectives never pass through Python.
The kernels are registered only once such a group exists in a program that has named CUDA.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves

from ... import targets
from ...engine import switch
from ...engine.changes import Effect
from ...engine.patch import Absent, Patch
from ..declare import EMULATED, Function
from ..dispatcher import keys_after
from . import endings, reduce_ops
from .averaging import average
from .calls import once_cuda_is_named
from .relay import Relay
from .work import finished

_HOST = torch.device("cpu")
_TRANSFERS = ("send", "recv_", "recv_any_source_")
_KEYWORDS = {"reduce_op": "op", "root_rank": "root", "src": "peer", "dst": "peer", "tag": "tag", "timeout": "timeout"}
_OPERANDS_AFTER_GROUP = ("output_split_sizes", "input_split_sizes")

_relays: WeakKeyDictionary[Any, Relay] = WeakKeyDictionary()
_libraries: list[torch.library.Library] | None = None  # None while the patch is not applied


def attend(group: Any, for_nccl: bool) -> None:
    """Look after a new group. `for_nccl` says that on CUDA its cards' tensors would go to NCCL."""
    if _libraries is None:
        return
    target = targets.presumed()
    card, gloo = torch.device(target.type), gloo_of(group)
    if gloo is not None and _backend(group, card) in (None, gloo):
        if not (for_nccl or target.type != "cpu"):
            return
        _relays[group] = Relay(gloo, for_nccl)
        if for_nccl and target.type != "cpu":  # batch_isend_irecv and others ask for the backend of a tensor's device
            group._register_backend(card, dist.ProcessGroup.BackendType.GLOO, gloo)
    elif target.vendor.collectives_average:
        return
    once_cuda_is_named(_register)


def gloo_of(group: Any) -> Any:
    backend = _backend(group, _HOST)
    return backend if backend is not None and backend.name() == "gloo" else None


def _backend(group: Any, device: torch.device) -> Any:
    return group._get_backend(device) if device in group._device_types else None


def _register() -> None:
    if _libraries == []:
        library = torch.library.Library("c10d", "IMPL")
        _libraries.append(library)
        endings.pause_at_exit()
        for name in filter(lambda name: hasattr(Relay, name), _operators()):
            # Every call passes BackendSelect, whatever its device, after autograd and subclasses have had their turn.
            library.impl(name, _kernel(name), "BackendSelect", with_keyset=True)


def _operators() -> list[str]:
    return [name.removeprefix("c10d::") for name in torch._C._dispatch_get_all_op_names() if name.startswith("c10d::")]


def _kernel(name: str) -> Function:
    operator = getattr(torch.ops.c10d, name).default
    parameters = operator._schema.arguments
    names = [parameter.name for parameter in parameters]
    defaults = [parameter.default_value for parameter in parameters]
    at_group, returns_results = names.index("process_group"), len(operator._schema.returns) == 2

    def kernel(keys: Any, *args: Any) -> Any:
        work = None
        if switch.active():
            given = dict(zip(names, (*args, *defaults[len(args) :]), strict=True))
            operands = [*args[:at_group], *(given[name] for name in _OPERANDS_AFTER_GROUP if name in given)]
            keywords = {keyword: given[name] for name, keyword in _KEYWORDS.items() if name in given}
            work = _serve(name, dist.ProcessGroup.unbox(args[at_group]), operands, keywords)
        if work is None:
            return operator.redispatch(keys_after(keys, torch._C.DispatchKey.BackendSelect), *args)
        return (args[0], work.boxed()) if returns_results else work.boxed()

    return kernel


def _serve(name: str, group: Any, operands: list[Any], keywords: dict[str, Any]) -> Any:
    """The collective's Work, or None where the group's own backend should have it."""
    target, relay = targets.presumed(), _relays.get(group)
    if relay is None and target.vendor.collectives_average:
        return None
    tensors = [leaf for leaf in tree_leaves(operands) if isinstance(leaf, torch.Tensor)]
    if not any(tensor.device.type == target.type and tensor.layout == torch.strided for tensor in tensors):
        return None
    if "op" in keywords:
        keywords["op"] = reduce_ops.kind_of(keywords["op"])
        if keywords["op"] == dist.ReduceOp.AVG:
            return average(name, group, operands, keywords.get("root"))
    if relay is None:
        return None
    if name in _TRANSFERS:
        return getattr(relay, name)(*operands, **keywords)
    getattr(relay, name)(*operands, **({"timeout": -1} | keywords))
    return finished(tree_leaves(operands[0]))


@contextmanager
def _standing_by() -> Iterator[None]:
    global _libraries
    if not dist.is_available():
        raise Absent("this torch was built without torch.distributed")
    _libraries = []
    try:
        yield
    finally:
        for library in _libraries:
            library._destroy()
        _libraries = None
        _relays.clear()


PATCHES = [
    Patch(
        "torch.distributed:ProcessGroup",
        Effect(_standing_by),
        EMULATED,
        "gloo takes a card's tensors and whatever NCCL takes; ReduceOp.AVG is supplied where it is missing",
        variant="collectives",
    )
]
