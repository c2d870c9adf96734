"""Autocast and GradScaler.

torch keeps an autocast state for each device type, CUDA's even in a build without it. A block that sets CUDA's state
sets the target's too, and the other way round. So `is_autocast_enabled()`, `custom_fwd`, CUDA's default dtype and the
compilers are all right with no patch of their own.
"""

from __future__ import annotations

import threading
from typing import Any

import torch

from ... import targets
from ...engine import call_log, layers
from ...engine.arguments import converting
from ...engine.callers import Role
from ...engine.changes import Wrap
from ...engine.patch import EMULATED, ROUTED, Function, Patch
from ...state import state
from ...targets.translation import translate_type
from ..declare import listed, on_host, probe
from . import host_rules

State = tuple[bool, torch.dtype]


class _Thread(threading.local):
    own_dtype: torch.dtype | None = None  # the target's own autocast dtype, while a setter has replaced it


def _state(device_type: str) -> State:
    return torch.is_autocast_enabled(device_type), torch.get_autocast_dtype(device_type)


def _set_state(device_type: str, to: State) -> None:
    layers.unpatched(torch.set_autocast_enabled)(device_type, to[0])
    layers.unpatched(torch.set_autocast_dtype)(device_type, to[1])


def _prepare(dtype: torch.dtype) -> None:
    """Make the target ready for CUDA's autocast, or raise. torch would switch it off and carry on."""
    target = targets.current()
    if target.type == "cpu":
        host_rules.register()
    elif not target.has_autocast():
        raise target.lacks("amp.autocast", "Pass enabled=False, and the model runs in its own dtype.")
    elif dtype is torch.bfloat16 and not target.has_bfloat16:
        raise RuntimeError(f"{target.type}, which stands in for CUDA, lacks bfloat16. Please switch dtype to float16.")


def _init(
    original: Function,
    self: Any,
    /,
    device_type: Any,
    dtype: Any = None,
    enabled: Any = True,
    *args: Any,
    **kwargs: Any,
) -> None:
    if not isinstance(device_type, str) or translate_type(device_type) == device_type:
        return original(self, device_type, dtype, enabled, *args, **kwargs)
    original(self, "cuda", dtype, False, *args, **kwargs)  # enabled, it would look for an NVIDIA card
    self._enabled = enabled


def _twin(device_type: str) -> str | None:
    """The other device type whose state a block for this one sets."""
    target = targets.detected()
    if device_type == "cuda":
        return targets.current().type if target.is_visible() else None
    # A block for the CPU is everyday code that does not mean CUDA, unless it lies inside one that does.
    if device_type == target.type and (target.type != "cpu" or torch.is_autocast_enabled("cuda")):
        return "cuda"
    return None


def _enter(original: Function, self: Any, /) -> Any:
    twin = _twin(self.device)
    if twin is None:
        return original(self)
    if self._enabled and self.device == "cuda":
        _prepare(self.fast_dtype)
    entered = original(self)
    if torch.amp.is_autocast_available(twin):
        self._twin_before = twin, _state(twin)
        _set_state(twin, _state(self.device))
    return entered


def _exit(original: Function, self: Any, /, *exception: Any) -> Any:
    if before := vars(self).pop("_twin_before", None):
        _set_state(*before)
    return original(self, *exception)


def _setter(original: Function, /, *args: Any, **kwargs: Any) -> None:
    original(*args, **kwargs)
    if [type(value) for value in (*args, *kwargs.values())] == [bool]:  # from 2.14 that has set the accelerator's
        original("cuda", *args, **kwargs)
    device_type = args[0] if args and isinstance(args[0], str) else kwargs.get("device_type", "cuda")
    if device_type == "cuda" and (twin := _twin("cuda")):
        call_log.note_translation("cuda", twin)
        enabled, dtype = _state("cuda")
        own_dtype = state[_Thread].own_dtype or _state(twin)[1]
        if enabled:
            _prepare(dtype)
        state[_Thread].own_dtype = own_dtype if enabled else None
        _set_state(twin, (enabled, dtype if enabled else own_dtype))


def _checkpoint_device(original: Function, /, *args: Any) -> str:
    """A checkpoint recomputes under the autocast of the device type that it finds here."""
    found = original(*args)
    return "cuda" if found == "cpu" and torch.is_autocast_enabled("cuda") else found


def _init_scaler(original: Function, self: Any, /, device: Any = "cuda", *args: Any, **kwargs: Any) -> None:
    original(self, translate_type(device), *args, **kwargs)


_CASTS_INPUTS = Wrap(converting("value device_type", device_type=translate_type))
_AUTOCAST = "torch.autocast(accel_shim.device().type, dtype=torch.float16)"
_SCALER = "torch.amp.GradScaler(accel_shim.device().type)"
_CASTS = "autocasts on the target, with CUDA's default dtype"
PATCHES = [
    Patch("torch.amp:autocast.__init__", Wrap(_init), ROUTED, _CASTS, _AUTOCAST),
    Patch("torch.amp:autocast.__enter__", Wrap(_enter), ROUTED, _CASTS, _AUTOCAST),
    Patch("torch.amp:autocast.__exit__", Wrap(_exit), ROUTED, "ends the target's autocast", _AUTOCAST),
    *(
        Patch(f"torch:{name}", Wrap(_setter, Role.LIBRARY), ROUTED, "sets the target's autocast state too", _AUTOCAST)
        for name in ("set_autocast_enabled", "set_autocast_dtype", "set_autocast_gpu_dtype")
    ),
    Patch("torch.amp.autocast_mode:_cast", _CASTS_INPUTS, ROUTED, "custom_fwd casts the tensors on the target"),
    Patch(
        "torch.utils.checkpoint:_infer_device_type",
        Wrap(_checkpoint_device),
        EMULATED,
        "a checkpoint recomputes under CUDA's autocast rules",
        only_on=on_host,
    ),
    Patch("torch.amp:GradScaler.__init__", Wrap(_init_scaler), ROUTED, "scales gradients on the target", _SCALER),
    listed("amp.autocast", ROUTED, _CASTS, _AUTOCAST),
    listed("amp.GradScaler", ROUTED, "scales gradients on the target", _SCALER),
    listed("amp.custom_fwd", ROUTED, "follows the target's autocast", "torch.amp.custom_fwd(device_type=...)"),
    listed("amp.custom_bwd", ROUTED, "follows the target's autocast", "torch.amp.custom_bwd(device_type=...)"),
    probe(
        "amp.amp_definitely_not_available",
        lambda: not targets.detected().is_visible(),
        EMULATED,
        "False in application code",
    ),
]
