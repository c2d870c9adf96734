"""The cards' random states in a checkpoint, which accelerate and transformers file under the vendor's name.

They pass over a GPU's state on any other vendor, and save none for a vendor that they do not know.
"""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

import torch

from ... import targets
from ...engine.changes import Wrap
from ...engine.patch import Patch
from ..declare import ROUTED, Function, on_accelerator


def _read(file: Path) -> dict[str, Any]:
    """The file also holds NumPy's state, which a safe load must be told about."""
    import numpy as np

    rebuild_array = np.empty(0).__reduce__()[0]
    with torch.serialization.safe_globals([rebuild_array, np.ndarray, np.dtype, type(np.dtype(np.uint32))]):
        return torch.load(file, map_location="cpu", weights_only=True)


def complete(file: Path, key: str) -> None:
    """Add the current card's state to a file that has none. `key` has braces where the vendor's name goes."""
    target = targets.current()
    if not file.is_file() or not target.is_visible() or not target.has("get_rng_state"):
        return
    states, own = _read(file), key.format(target.type)
    if own not in states:
        torch.save(states | {own: target.rng_state(target.current())}, file)


def restore(file: Path, key: str) -> None:
    """Restore the target's own states if the file has them, else a GPU's, which warns."""
    target = targets.current()
    if not file.is_file() or not target.is_visible():
        return
    states = _read(file)
    found = states.get(key.format(target.type)) if target.type != "cpu" else None
    if found is None:
        found = states.get(key.format("cuda"))
    if isinstance(found, torch.Tensor):
        torch.cuda.set_rng_state(found)
    elif found:
        torch.cuda.set_rng_state_all(found[: target.count()])


def _file(function: Function, folder_name: str, args: Any, kwargs: Any) -> Path:
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    return Path(given[folder_name], f"random_states_{given['process_index']}.pkl")


def _save(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    complete(_file(original, "output_dir", args, kwargs), _KEY)
    return result


def _load(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    restore(_file(original, "input_dir", args, kwargs), _KEY)
    return result


_KEY = "torch_{}_manual_seed"
SAVES = "saves the card's random state, on any vendor"
RESTORES = "restores the card's random state; one that a GPU wrote warns"
PATCHES = [
    Patch("accelerate.checkpointing:save_accelerator_state", Wrap(_save), ROUTED, SAVES, only_on=on_accelerator),
    Patch("accelerate.checkpointing:load_accelerator_state", Wrap(_load), ROUTED, RESTORES),
]
