"""A tiny GPT-2, and ways to see where it lies and what it computes."""

from functools import cache

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

BLOCK_BYTES = 4 * (12 * 32 * 32 + 13 * 32)
PROMPT = [[3, 1, 4, 1, 5]]


def tiny_config(**changes):
    sizes = {"n_layer": 6, "n_embd": 32, "n_head": 2, "n_positions": 32, "vocab_size": 32}
    return GPT2Config(**sizes | changes, bos_token_id=0, eos_token_id=0, pad_token_id=0, initializer_range=0.3)


def tiny_model(**changes):
    torch.manual_seed(0)
    return GPT2LMHeadModel(tiny_config(**changes)).eval()


def tiny_tokenizer():
    tokenizer = Tokenizer(models.WordLevel({str(number): number for number in range(32)}, unk_token="0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="0", model_input_names=["input_ids", "attention_mask"]
    )


def homes(model):
    return {weight.device for weight in model.parameters()}


def generate(model, device="cuda"):
    prompt = torch.tensor(PROMPT, device=device)
    return model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=4, do_sample=False).tolist()


@cache
def _on_the_host():
    with torch.no_grad():
        return generate(tiny_model(), "cpu"), tiny_model()(torch.tensor(PROMPT)).logits


def host_tokens():
    return _on_the_host()[0]


def assert_computes_as_on_the_host(model, device="cuda"):
    assert generate(model, device) == host_tokens()
    with torch.no_grad():
        logits = model(torch.tensor(PROMPT, device=device)).logits
    torch.testing.assert_close(logits.cpu(), _on_the_host()[1], atol=1e-4, rtol=1e-4)
