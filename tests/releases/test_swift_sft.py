"""`swift sft` fine-tunes a tiny Qwen2 on simulated npu cards. There ms-swift swaps in torch_npu's fused ops."""

import json
import sys

import pytest
import torch
from safetensors.torch import load_file
from support.guides import FINE_TUNING
from support.launchers import LOOPBACK, free_port
from support.processes import run
from tokenizers.pre_tokenizers import ByteLevel
from transformers import Qwen2Config, Qwen2ForCausalLM, Qwen2Tokenizer

STEPS = 6
OPTIONS = (
    f"--model_type qwen2 --template qwen --check_model false --max_steps {STEPS} --learning_rate 1e-2 "
    "--logging_steps 1 --gradient_accumulation_steps 1 --report_to none --add_version false"
)
FULL = "--tuner_type full --torch_dtype float32 --fp16 false --bf16 false"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("swift")
    vocabulary = {letter: number for number, letter in enumerate(sorted(ByteLevel.alphabet()))}
    tokenizer = Qwen2Tokenizer(vocabulary, [], extra_special_tokens=["<|im_start|>", "<|im_end|>"])
    tokenizer.save_pretrained(folder / "model")
    torch.manual_seed(0)
    layers = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = Qwen2Config(vocab_size=len(tokenizer), hidden_size=32, intermediate_size=64, **layers)
    Qwen2ForCausalLM(config).save_pretrained(folder / "model")
    chats = [[{"role": "user", "content": f"{n}?"}, {"role": "assistant", "content": f"It is {n}."}] for n in range(4)]
    (folder / "chats.jsonl").write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    return folder


def fine_tune(inputs, output, options, simulate=("--simulate", "npu:2"), **variables):
    """Returns each step's loss. Every step sees all four chats, however many ranks share them."""
    batch = 4 // variables.get("NPROC_PER_NODE", 1)
    files = ["--model", inputs / "model", "--dataset", inputs / "chats.jsonl", "--output_dir", output]
    command = ["swift", "sft", *files, *f"{OPTIONS} {options} --per_device_train_batch_size {batch}".split()]
    variables |= LOOPBACK | {"MODELSCOPE_CACHE": inputs / "cache", "HF_HOME": inputs / "cache", "ACCEL_SHIM": None}
    done = run(*([sys.executable, "-m", "accel_shim", "run", *simulate] if simulate else []), *command, **variables)
    assert ("NpuRMSNorm" in done.stdout + done.stderr) == bool(simulate)
    history = json.loads((output / f"checkpoint-{STEPS}/trainer_state.json").read_text())["log_history"]
    return [entry["loss"] for entry in history if "loss" in entry]


@pytest.fixture(scope="module")
def losses_on_the_cpu(inputs):
    """With no shim, and transformers' own layers."""
    losses = fine_tune(inputs, inputs / "on-the-cpu", f"{FULL} --use_cpu true", simulate=())
    assert len(losses) == STEPS and losses[-1] < 0.9 * losses[0]
    return losses


def test_one_card(inputs, tmp_path, losses_on_the_cpu):
    assert fine_tune(inputs, tmp_path, FULL, CUDA_VISIBLE_DEVICES=0) == pytest.approx(losses_on_the_cpu, rel=1e-3)


def test_two_ranks(inputs, tmp_path, losses_on_the_cpu):
    job = {"NPROC_PER_NODE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "CUDA_VISIBLE_DEVICES": "0,1"}
    assert fine_tune(inputs, tmp_path, FULL, **job) == pytest.approx(losses_on_the_cpu, rel=1e-3)


def test_its_defaults_which_are_lora_in_half_precision_over_both_cards(inputs, tmp_path):
    losses = fine_tune(inputs, tmp_path, "--torch_dtype bfloat16")
    assert losses[-1] < losses[0]
    adapter = load_file(tmp_path / f"checkpoint-{STEPS}/adapter_model.safetensors")
    assert all(weight.any() for weight in adapter.values())


@pytest.mark.parametrize("command", FINE_TUNING[1:], ids=["swift", "trl"])
def test_the_guide(command, inputs, tmp_path):
    """With what a model of no known family needs besides."""
    (tmp_path / "model").symlink_to(inputs / "model")
    (tmp_path / "chats").mkdir()
    (tmp_path / "chats/train.jsonl").symlink_to(inputs / "chats.jsonl")
    (tmp_path / "chat.jinja").write_text("{% for message in messages %}{{ message.content }}{% endfor %}")
    more = OPTIONS if "swift" in command else f"--max_steps {STEPS} --report_to none --chat_template_path chat.jinja"
    command = command.replace("accel-shim", f"{sys.executable} -m accel_shim")
    caches = {"MODELSCOPE_CACHE": inputs / "cache", "HF_HOME": inputs / "cache"}
    run("sh", "-c", f"{command} {more}", machine="npu", cwd=tmp_path, ACCEL_SHIM=None, **caches)
    assert (tmp_path / f"out/checkpoint-{STEPS}/trainer_state.json").exists()
