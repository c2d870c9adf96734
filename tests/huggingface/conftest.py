"""The libraries are whichever versions are installed. The tests import them first, once the shim is on."""

import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_state(monkeypatch):
    from accelerate.state import AcceleratorState, GradientState

    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")  # older TrainingArguments leave theirs behind
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()
    if torch.cuda.is_available():
        torch.cuda.set_device(0)


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """The folder of a tiny model and its tokenizer."""
    from huggingface.models import tiny_model, tiny_tokenizer

    folder = tmp_path_factory.mktemp("model")
    tiny_model().save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return str(folder)
