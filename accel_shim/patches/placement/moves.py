"""Moving a tensor or a module, and asking where it is."""

from __future__ import annotations

from typing import Any

import torch

from ... import targets
from ...engine import call_log, callers, switch
from ...engine.arguments import converting
from ...engine.callers import Role
from ...engine.changes import Assign, Decorate, Wrap
from ...engine.patch import EMULATED, MISSING, ROUTED, Function, Patch
from ...engine.switch import is_suspended
from ...state import state
from ...targets.translation import is_on_target, parse, place, translate
from ..declare import on_accelerator
from ..function_modes import unobserved
from .allocation import allocate, raise_if_out_of_memory


def _moving(original: Function) -> Function:
    """A hot path: `x.to(a device or dtype that has been seen before)` makes no further Python call."""
    placements = state.placements

    def to(self: Any = MISSING, first: Any = MISSING, /, *rest: Any, **kwargs: Any) -> Any:
        if not (rest or kwargs):
            try:
                placed = placements[first]
            except (KeyError, TypeError):
                pass
            else:
                if placed is None or is_suspended():
                    return original(self, first)
                try:
                    return original(self, placed)
                except RuntimeError as error:
                    raise_if_out_of_memory(error)
                    raise
        if first is MISSING:
            return _to_by_name(original, () if self is MISSING else (self,), kwargs)
        placed = translate(first)
        if placed is first:
            return original(self, first, *rest, **kwargs)
        return allocate(original, (self, placed, *rest), kwargs)

    return to


def _to_by_name(original: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    device = kwargs.get("device")
    placed = None if device is None else translate(device)
    return original(*args, **kwargs) if placed is device else allocate(original, args, kwargs | {"device": placed})


def _cuda(original: Function, self: Any, /, device: Any = None, non_blocking: bool = False, **options: Any) -> Any:
    is_cuda, card = (True, None) if device is None else parse(device)
    if is_cuda:
        placed = place(card)
    elif isinstance(device, (str, torch.device)) and is_on_target(torch.device(device)):
        placed = torch.device(device)  # x.cuda(y.device)
    else:
        return original(self, device, non_blocking, **options)  # torch's own error
    if "async" in options:
        non_blocking = options.pop("async")
    call_log.note_translation("cuda" if device is None else device, placed)
    # Not self.to: a subclass's may be what called us.
    return allocate(torch.Tensor.to, (self, placed), {"non_blocking": non_blocking, **options})


class _IsCuda(property):
    """Stands where torch's own descriptor stood, and looks like it to `__torch_function__`."""

    def __init__(self, original: Any) -> None:
        def is_cuda(tensor: torch.Tensor) -> bool:
            if original.__get__(tensor):
                return True
            if not switch.active() or callers.role("is_cuda") is not Role.APPLICATION:
                return False
            call_log.note_use(_IS_CUDA)
            with unobserved():  # a subclass has been asked once already
                return tensor.device.type == targets.detected().type

        super().__init__(is_cuda, lambda tensor, value: original.__set__(tensor, value))
        # An override is handed `Tensor.is_cuda.__get__`, and may hold it in a table that is older than apply().
        vars(self).update(__get__=original.__get__, __doc__=original.__doc__, __objclass__=original.__objclass__)
        self.__name__ = original.__name__


_PARSES_DEVICE = Wrap(converting("device", device=translate))
_TO = "x.to(accel_shim.device())"
_IS_CUDA = Patch(
    "torch:Tensor.is_cuda",
    Assign(_IsCuda),
    EMULATED,
    "True in application code for a tensor on the accelerator",
    'x.device.type != "cpu"',
    only_on=on_accelerator,
)
PATCHES = [
    Patch("torch:Tensor.to", Decorate(_moving), ROUTED, "moves the tensor to the target", _TO),
    Patch("torch:Tensor.cuda", Wrap(_cuda), ROUTED, "moves the tensor to the target", _TO),
    # Module.to parses its arguments here, as do the vendors' and the libraries' replacements for it.
    Patch("torch:_C._nn._parse_to", _PARSES_DEVICE, ROUTED, "Module.to moves the module to the target", _TO),
    Patch("torch.nn:Module.cuda", None, ROUTED, "calls Tensor.cuda", _TO),
    # Compilers trace with this subclass, whose own method asks CUDA for the current card.
    Patch("torch._subclasses.functional_tensor:FunctionalTensor.cuda", Wrap(_cuda), ROUTED, "as Tensor.cuda", _TO),
    _IS_CUDA,
]
