"""Seeds and generator states. As on real devices, seeding does not start the driver."""

from collections.abc import Iterable
from typing import Any

import torch

from .runtime import DEVICE_TYPE, card_count, existing_index, native


def _generator(device: Any = None) -> torch.Generator:
    return native.generator(native.current() if device is None else existing_index(device))


def initial_seed() -> int:
    return _generator().initial_seed()


def manual_seed(seed: int) -> None:
    _generator().manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for index in range(card_count()):
        _generator(index).manual_seed(int(seed))


def seed() -> None:
    _generator().seed()


def seed_all() -> None:
    manual_seed_all(_generator().seed())


def get_rng_state(device: Any = DEVICE_TYPE) -> torch.Tensor:
    return _generator(device).get_state()


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(card_count())]


def set_rng_state(new_state: torch.Tensor, device: Any = DEVICE_TYPE) -> None:
    _generator(device).set_state(new_state.contiguous())


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
