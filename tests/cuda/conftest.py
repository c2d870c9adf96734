"""These tests say "cuda" and never import the shim's patches. On an NVIDIA GPU, `--target real` runs them bare."""

import pytest
import torch


@pytest.fixture(autouse=True)
def first_card():
    yield
    torch.cuda.set_device(0)
