"""pipeline, generate and the choice of attention."""

from unittest import mock

import pytest
import torch
import transformers
from huggingface.models import PROMPT, assert_computes_as_on_the_host, homes, host_tokens, tiny_model
from support.hardware import CARDS, TYPE, card
from transformers import AutoModelForCausalLM, pipeline

import accel_shim

pytestmark = pytest.mark.targets("cpu", "npu", "minimal")
LAST = CARDS - 1
DEFAULTS_TO_A_CARD = not transformers.__version__.startswith("4.46")


@pytest.mark.parametrize(
    ("where", "device"),
    [
        ({"device": 0}, card()),
        ({"device": LAST}, card(LAST)),
        ({"device": "cuda"}, card()),
        ({"device": torch.device("cuda", LAST)}, card(LAST)),
        ({"device_map": {"": LAST}}, None),
        ({"device_map": "auto"}, card()),
        ({}, card() if DEFAULTS_TO_A_CARD else torch.device("cpu")),
        ({"device": "cpu"}, torch.device("cpu")),
        ({"device": -1}, torch.device("cpu")),
    ],
    ids=str,
)
def test_pipeline(saved, where, device):
    generator = pipeline("text-generation", saved, **where)
    assert generator.device == generator.model.device == (device or generator.device)
    assert generator.device.type == (device.type if device else TYPE)
    (output,) = generator(" ".join(map(str, PROMPT[0])), max_new_tokens=4, do_sample=False, return_tensors=True)
    assert [output["generated_token_ids"]] == host_tokens()


def test_beam_search_and_seeded_sampling():
    model, prompt = tiny_model(), torch.tensor(PROMPT)
    beams = model.generate(prompt, max_new_tokens=4, num_beams=2).tolist()
    model, prompt = model.cuda(), prompt.cuda()
    assert model.generate(prompt, max_new_tokens=4, num_beams=2).tolist() == beams
    samples = []
    for seed in (1, 1, 2):
        transformers.set_seed(seed)
        samples.append(model.generate(prompt, max_new_tokens=8, do_sample=True, top_p=0.95, temperature=3.0))
    assert samples[0].device == card()
    assert samples[0].tolist() == samples[1].tolist() != samples[2].tolist()


def test_flash_attention_falls_back_to_sdpa(saved):
    with pytest.warns(accel_shim.ShimWarning, match=f"no flash_attention_2 kernel for {TYPE}"):
        model = AutoModelForCausalLM.from_pretrained(saved, attn_implementation="flash_attention_2", device_map="cuda")
    assert model.config._attn_implementation == "sdpa"
    assert homes(model) == {card()}
    assert_computes_as_on_the_host(model)


@pytest.mark.skipif(TYPE != "npu" or not DEFAULTS_TO_A_CARD, reason="transformers has a kernel for Ascend, from 4.51")
def test_vendors_own_flash_attention_is_kept(saved):
    with mock.patch.object(torch.npu, "simulated", False):
        model = AutoModelForCausalLM.from_pretrained(saved, attn_implementation="flash_attention_2")
    assert model.config._attn_implementation == "flash_attention_2"


def test_other_attention_is_left_alone(saved):
    model = AutoModelForCausalLM.from_pretrained(saved, attn_implementation="eager")
    assert model.config._attn_implementation == "eager"
    with pytest.raises(ValueError, match="not supported"):
        AutoModelForCausalLM.from_pretrained(saved, attn_implementation="flashy")
