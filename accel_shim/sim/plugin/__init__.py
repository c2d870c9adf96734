"""What a vendor's wheel does when it is imported. Loaded under that wheel's name, as torch_npu.plugin."""

import importlib
import sys
from typing import Any

import torch

from . import collectives, kernels
from .dialects import Dialect
from .runtime import CARDS, DEVICE_TYPE, MEMORY, PROFILE, native


def install() -> None:
    torch.utils.rename_privateuse1_backend(DEVICE_TYPE)
    native.install(
        DEVICE_TYPE.upper(), CARDS, MEMORY, PROFILE.visibility_variables, PROFILE.ids_must_ascend, PROFILE.has_float64
    )
    dialect: Dialect = importlib.import_module(f".dialects.{PROFILE.name}", __name__).DIALECT
    torch._register_device_module(DEVICE_TYPE, dialect.assemble(sys.modules[PROFILE.package]))
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    parameters: Any = torch.nn.parameter
    parameters.UninitializedTensorMixin._allowed_methods.append(getattr(torch.Tensor, DEVICE_TYPE))  # lazy modules
    kernels.register()
    collectives.register()
    if not PROFILE.has_float64:
        _print_without_float64()


def _print_without_float64() -> None:
    """torch formats a tensor in float64 on every device but a few that it lists by name."""
    widen = torch._tensor_str.tensor_totype

    def tensor_totype(t: torch.Tensor) -> torch.Tensor:
        return t.float() if t.device.type == DEVICE_TYPE else widen(t)

    torch._tensor_str.tensor_totype = tensor_totype
