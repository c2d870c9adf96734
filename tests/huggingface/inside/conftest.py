"""These run inside a shimmed process, with whichever transformers and accelerate are installed."""

import pytest
import torch
from accelerate.state import AcceleratorState, GradientState
from huggingface.inside.models import tiny_model, tiny_tokenizer


@pytest.fixture(autouse=True)
def fresh_state(monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")  # older TrainingArguments leave theirs behind
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()
    torch.cuda.set_device(0)


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """The folder of a tiny model and its tokenizer."""
    folder = tmp_path_factory.mktemp("model")
    tiny_model().save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return str(folder)
