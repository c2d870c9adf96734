"""Apple's MPS. It is part of torch, so torch.mps is the real module, and only the C functions behind it are ours."""

import importlib.util
import itertools
import os
import re
import time
import warnings
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import torch
from torch import Tensor

from .. import kernels, memory
from ..kernels.by_copy import overload, run_by_copy
from ..runtime import MEMORY, PROFILE, native

FALLBACK_VARIABLE = "PYTORCH_ENABLE_MPS_FALLBACK"
ALWAYS_FALL_BACK = ("embedding_renorm_", "_linalg_svd.U")

_any_op = torch.library.Library("_", "IMPL")  # registrations last as long as this object
_event_ids = itertools.count(1)
_recorded: dict[int, float] = {}


def _record(event: int) -> None:
    torch.mps.synchronize()  # so that nothing is left to wait for
    _recorded[event] = time.perf_counter()


C_FUNCTIONS = {
    "get_name": lambda: PROFILE.product,
    "get_core_count": lambda: 10,
    "emptyCache": memory.empty_cache,
    "currentAllocatedMemory": memory.memory_allocated,
    "driverAllocatedMemory": memory.memory_reserved,
    "recommendedMaxMemory": lambda: MEMORY,
    "setMemoryFraction": lambda fraction: native.set_fraction(0, min(fraction or 1.0, 1.0)),  # 0 means no limit
    "acquireEvent": lambda enable_timing: next(_event_ids),
    "releaseEvent": lambda event: _recorded.pop(event, None),
    "recordEvent": _record,
    "waitForEvent": lambda event: None,
    "synchronizeEvent": lambda event: None,
    "queryEvent": _recorded.__contains__,
    "elapsedTimeOfEvents": lambda start, end: (_recorded[end] - _recorded[start]) * 1e3,
}


def _absent_ops() -> list[tuple[str, str]]:
    """Each op and dispatch key for which this torch's own table of kernels has one for the CPU and none for MPS."""
    spec = importlib.util.find_spec("torchgen")
    assert spec is not None and spec.origin is not None
    table = Path(spec.origin).with_name("packaged").joinpath("ATen/native/native_functions.yaml").read_text("utf-8")
    absent = []
    for entry in table.split("\n- func: ")[1:]:  # a YAML parser would take seconds
        keys = set(", ".join(re.findall(r"^    ([\w, ]+):", entry, re.MULTILINE)).split(", "))
        if any(key.startswith("Composite") for key in keys):
            continue
        for family in ("Sparse", "SparseCsr") if "structured_delegate" in entry else ("", "Sparse", "SparseCsr"):
            if f"{family}CPU" in keys and f"{family}MPS" not in keys:
                absent.append((entry.partition("(")[0], f"{family}MPS"))
    return absent


def _refuse(op: Any, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(
        f"The operator '{op.name()}' is not currently implemented for the MPS device. "
        f"Set `{FALLBACK_VARIABLE}=1` before torch is imported to run it on the CPU."
    )


def _fall_back(op: Any, *args: Any, **kwargs: Any) -> Any:
    warnings.warn(
        f"The operator '{op.name()}' is not currently supported on the MPS backend and will fall back to run on the "
        "CPU.",
        stacklevel=1,  # so that it is said once
    )
    return run_by_copy(op, *args, **kwargs)


def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, *args: Any, **kwargs: Any
) -> Tensor:
    """scaled_dot_product_attention. Only a build for macOS can choose a kernel for MPS."""
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill(~mask, -torch.inf)
    return torch.ops.aten._scaled_dot_product_attention_math(query, key, value, mask, *args, **kwargs)[0]


def _new_storage(cls: Any, *args: Any, **kwargs: Any) -> Any:
    """Only a build for macOS lets UntypedStorage name MPS, which torch.load and copy.deepcopy need."""
    if torch.device(kwargs.get("device") or "cpu").type != "mps":
        return torch._C.StorageBase.__new__(cls, *args, **kwargs)
    on_host: Any = torch._C.StorageBase.__new__(cls, *args)
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(on_host).to("mps").untyped_storage()


def install(package: ModuleType) -> None:
    vars(torch._C).update({f"_mps_{name}": function for name, function in C_FUNCTIONS.items()}, _has_mps=True)
    vars(torch.mps).update(simulated=True)
    storage: Any = torch.UntypedStorage
    storage.__new__ = staticmethod(_new_storage)
    absent = _absent_ops()
    own: dict[tuple[str, str], Any] = dict.fromkeys(absent)
    own |= {(name, "MPS"): partial(_fall_back, overload(name)) for name in ALWAYS_FALL_BACK if (name, "MPS") in own}
    kernels.register(own | {("scaled_dot_product_attention", key): _attention for key in ("MPS", "AutogradMPS")})
    native.register_all_but({f"aten::{name}" for name, key in absent if key == "MPS"})
    _any_op.fallback(_refuse if os.environ.get(FALLBACK_VARIABLE, "0") == "0" else _fall_back, "MPS")
