"""The Hugging Face libraries take the simulator for the real vendor. Needs two cards."""

import accelerate.utils
import pytest
import torch
import transformers.utils
from safetensors.torch import load_file, save_file
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

pytestmark = pytest.mark.targets("npu", shim=False)
DEVICE = torch.accelerator.current_accelerator().type


@pytest.fixture
def model():
    torch.manual_seed(0)
    config = GPT2Config(n_layer=4, n_embd=32, n_head=2, n_positions=32, vocab_size=50, bos_token_id=0, eos_token_id=0)
    return GPT2LMHeadModel(config).eval()


@pytest.mark.parametrize("name", ["npu", "musa", "mlu"])
def test_discovery(name):
    assert getattr(accelerate.utils, f"is_{name}_available")() == (name == DEVICE)
    assert getattr(transformers.utils, f"is_torch_{name}_available")() == (name == DEVICE)


def test_safetensors(tmp_path):
    x = torch.arange(6.0, device=1)
    save_file({"x": x}, tmp_path / "weights")
    assert load_file(tmp_path / "weights", device=f"{DEVICE}:1")["x"].equal(x)


def test_sharded_model_generates_as_on_the_cpu(model, tmp_path):
    def generate(model):
        return model.generate(torch.tensor([[1, 2, 3]], device=model.device), max_new_tokens=8).tolist()

    model.save_pretrained(tmp_path)
    sharded = GPT2LMHeadModel.from_pretrained(tmp_path, device_map="sequential", max_memory={0: 150_000, 1: "1GiB"})
    assert {str(p.device) for p in sharded.parameters()} == {f"{DEVICE}:0", f"{DEVICE}:1"}
    assert generate(sharded) == generate(model)


def test_trainer_resumes(model, tmp_path):
    rows = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 8
    options = TrainingArguments(str(tmp_path), max_steps=3, save_steps=2, fp16=True, report_to=[], disable_tqdm=True)
    for checkpoint in (None, str(tmp_path / "checkpoint-2")):
        assert Trainer(model, options, train_dataset=rows).train(checkpoint).global_step == 3
    assert str(model.device) == f"{DEVICE}:0"
