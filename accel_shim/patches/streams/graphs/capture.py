"""What is in force during a capture: the recorder, and the closing of each way around it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ....engine.changes import Assign
from ....engine.patch import EMULATED, Function, Patch
from ... import dispatcher
from . import capturing
from .recorder import Recorder

# These read a tensor with no op that a recorder would see: on the CPU, or within torch.tensor([x, y]).
_READS = ("tolist", "numpy", "__bool__", "__int__", "__index__", "__float__", "__complex__")


@contextmanager
def watched_by(recorder: Recorder) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(torch.compiler.set_stance("force_eager"))  # compiled kernels are not ops
        stack.enter_context(register_optimizer_step_pre_hook(_check_optimizer))
        for name in _READS:
            patch = Patch(f"torch:Tensor.{name}", None, EMULATED, "is refused during a capture")
            stack.callback(Assign(partial(_checked, name)).install(patch).undo)
        # Only the CPU's one_hot reads its input, to check it. Let it through to be recorded whole.
        library = torch.library.Library("aten", "IMPL")
        stack.callback(dispatcher.unregister, library)
        library.impl("one_hot", torch.library.fallthrough_kernel, "AutogradCPU")
        with recorder:
            yield


def _checked(name: str, original: Function) -> Function:
    def read(self: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
        values = original(self, *args, **kwargs)  # first, since torch tries __index__ on tensors that are no index
        if recorder := capturing.recorder():
            recorder.check_read(self, name)
        return values

    return read


def _check_optimizer(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    """Its count of steps is on the host, and would stand still."""
    recorder = capturing.recorder()
    if recorder and not all(group.get("capturable", True) for group in optimizer.param_groups):
        recorder.refuse(
            f"Attempting CUDA graph capture of step() for an instance of {type(optimizer).__name__} but param_groups' "
            "capturable is False",
            "Pass capturable=True.",
        )
