import os

import pytest

import accel_shim


@pytest.fixture
def clean_process(monkeypatch):
    """For a test that applies the shim in pytest's own process, whose target is the CPU or a fake."""
    for name in os.environ.keys() - {"ACCEL_SHIM_FAST_PATH"}:
        if name.startswith("ACCEL_SHIM") or name in ("CUDA_VISIBLE_DEVICES", "LOCAL_WORLD_SIZE", "LOCAL_RANK", "RANK"):
            monkeypatch.delenv(name)
    accel_shim.revert()
    yield
    accel_shim.revert()


@pytest.fixture
def on_cpu(clean_process):
    accel_shim.apply("cpu")
