"""Making process groups."""

from __future__ import annotations

from typing import Any

import torch.distributed as dist

from ...engine.changes import Wrap
from ...engine.patch import Patch
from ..declare import ROUTED, Function
from . import names
from .calls import Call


def _init_process_group(original: Function, /, *args: Any, **kwargs: Any) -> None:
    call = Call("backend", args, kwargs)
    if asked := names.cuda_spelling(call["backend"]):
        call["backend"] = names.translate(asked)
    call.to(original)
    if asked:
        names.on_cuda[dist.group.WORLD] = asked


def _new_group(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    call = Call("ranks timeout backend", args, kwargs)
    if asked := names.cuda_spelling(call["backend"]):
        call["backend"] = names.translate(asked)
    elif not call["backend"] and dist.is_initialized():
        asked = names.on_cuda.get(dist.group.WORLD)
    group = call.to(original)
    if asked and isinstance(group, dist.ProcessGroup):
        names.on_cuda[group] = asked
    return group


_SELECTS = '"nccl" becomes the target\'s own backend, else gloo'
_BACKEND = "backend=accel_shim.collective_backend()"
PATCHES = [
    Patch("torch.distributed:init_process_group", Wrap(_init_process_group), ROUTED, _SELECTS, _BACKEND),
    Patch("torch.distributed:new_group", Wrap(_new_group), ROUTED, _SELECTS, _BACKEND),
]
