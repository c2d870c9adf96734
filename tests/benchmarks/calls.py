"""What a call costs, as a ratio to unpatched torch. Prints a Markdown table: `make bench`.

One process takes turns between unpatched torch, the shim and two baselines, so that the machine's drift hits all
alike. A figure is the median of the rounds' ratios. The shim runs the CUDA spelling; the others, the hand-ported one.
"""

import statistics
import sys
import timeit
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from transformers import GPT2Config, GPT2LMHeadModel

import accel_shim
from accel_shim.engine import proxies

ROUNDS = int(sys.argv[1]) if len(sys.argv) > 1 else 101
REAL = accel_shim.device()


@contextmanager
def plain_closures():
    """The least that any wrapper written in Python can cost: these translate nothing."""

    def wrapped(original):
        return lambda *args, **kwargs: original(*args, **kwargs)

    with ExitStack() as stack:
        for owner, name in ((torch, "empty"), (torch.Tensor, "to")):
            stack.enter_context(mock.patch.object(owner, name, wrapped(getattr(owner, name))))
        yield


@contextmanager
def empty_proxies():
    """The same closures behind the shim's stand-in, which equals the function that it wraps."""
    originals = torch.empty, torch.Tensor.to
    with plain_closures():
        torch.empty = proxies.for_callable(originals[0], "torch:empty", torch.empty)
        torch.Tensor.to = proxies.for_callable(originals[1], "torch:Tensor.to", torch.Tensor.to)
        yield


def language_model():
    torch.manual_seed(0)
    config = GPT2Config(vocab_size=256, n_positions=64, n_embd=64, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    return GPT2LMHeadModel(config).to(REAL)


trained, frozen = language_model(), language_model().eval()
optimizer, batch, x = torch.optim.AdamW(trained.parameters()), torch.randint(256, (4, 32)), torch.ones(1, device=REAL)


def step(device):
    tokens = batch.to(device)
    optimizer.zero_grad()
    trained(tokens, labels=tokens).loss.backward()
    optimizer.step()


def generate(device):
    prompt = torch.tensor([[1, 2, 3]], device=device)
    lengths = {"min_new_tokens": 16, "max_new_tokens": 16}
    frozen.generate(prompt, attention_mask=torch.ones_like(prompt), pad_token_id=0, **lengths)


CASES = {  # statement -> calls in one timing
    "x + x": 2000,
    "torch.empty(1)": 2000,
    "torch.empty(1, device=real)": 2000,
    "torch.empty(1, device=cuda)": 2000,
    "x.to(real)": 2000,
    "x.to(cuda)": 2000,
    "step(cuda)": 1,
    "generate(cuda)": 1,
}
WAYS = {"unpatched": nullcontext, "shim": accel_shim.apply, "closure": plain_closures, "proxy": empty_proxies}


def one_round(order):
    seconds = {}
    for way in order:
        names = globals() | {"real": REAL, "cuda": torch.device("cuda") if way == "shim" else REAL}
        with WAYS[way]():
            for statement, calls in CASES.items():
                seconds[way, statement] = min(timeit.repeat(statement, globals=names, number=calls, repeat=4)) / calls
    return seconds


def main():
    torch.set_num_threads(1)
    ways = list(WAYS)
    rounds = [one_round(ways[turn % len(ways) :] + ways[: turn % len(ways)]) for turn in range(ROUNDS)]
    print(f"On {REAL}, torch {torch.__version__}, {ROUNDS} rounds\n")
    print("| Call | Unpatched, µs | Shim | Plain closure | Empty proxy |\n|---|---:|---:|---:|---:|")
    for statement in CASES:
        cost = statistics.median(times["unpatched", statement] for times in rounds) * 1e6
        ratios = (
            statistics.median(times[way, statement] / times["unpatched", statement] for times in rounds)
            for way in ways[1:]
        )
        print(f"| `{statement}` | {cost:,.2f} | {' | '.join(f'{ratio:.2f}' for ratio in ratios)} |")


if __name__ == "__main__":
    main()
