"""The stand-ins' time and memory, as ratios to SDPA written by hand. Prints a Markdown table: `make bench`.

One process takes turns between the two. A time is the median of the rounds' ratios. Memory is the peak that torch's
allocator reports to the profiler during one call, over what the inputs hold.
"""

import statistics
import sys
import time
from itertools import accumulate

import torch
import torch.nn.functional as F

import accel_shim
from accel_shim.standins.flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache
from accel_shim.standins.xformers.ops import fmha, memory_efficient_attention

SECONDS = float(sys.argv[1]) if len(sys.argv) > 1 else 5  # for each row, after at least three rounds
DEVICE = accel_shim.device()
DTYPE = torch.float32 if DEVICE.type == "cpu" else torch.bfloat16
HEADS, SIZE = 2, 64


def sdpa(q, k, v, **options):
    out = F.scaled_dot_product_attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), **options)
    return out.transpose(1, 2).contiguous()


def cases(tokens, training):
    """Each is a name, the stand-in's call, and the same by hand."""
    q, k, v = (torch.randn(1, tokens, HEADS, SIZE, device=DEVICE, dtype=DTYPE, requires_grad=training) for _ in "qkv")
    lengths = [tokens // 2, tokens // 8, tokens // 4, tokens // 8]
    starts = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=DEVICE)
    blocks = fmha.BlockDiagonalMask.from_seqlens(lengths, device=DEVICE)

    def varlen():
        flat = (x.squeeze(0) for x in (q, k, v))
        return flash_attn_varlen_func(*flat, starts, starts, lengths[0], lengths[0], causal=True).unsqueeze(0)

    def one_by_one(**options):
        samples = zip(*(x.split(lengths, 1) for x in (q, k, v)), strict=True)
        return torch.cat([sdpa(*sample, **options) for sample in samples], 1)

    def window():
        return sdpa(q, k, v, attn_mask=torch.ones(tokens, tokens, dtype=torch.bool, device=DEVICE).tril_().triu_(-256))

    table = [
        ("flash_attn, causal", lambda: flash_attn_func(q, k, v, causal=True), lambda: sdpa(q, k, v, is_causal=True)),
        ("flash_attn, four packed samples", varlen, lambda: one_by_one(is_causal=True)),
        ("flash_attn, window of 256", lambda: flash_attn_func(q, k, v, window_size=(256, 0)), window),
        ("xformers, no mask", lambda: memory_efficient_attention(q, k, v), lambda: sdpa(q, k, v)),
        ("xformers, four packed samples", lambda: memory_efficient_attention(q, k, v, blocks), one_by_one),
    ]
    if training:
        return [(f"{name}, with backward", *(with_backward(call, q, k, v) for call in both)) for name, *both in table]
    return [*table, decoding(tokens)]


def with_backward(call, *inputs):
    return lambda: torch.autograd.grad(call().square().sum(), inputs)[0]


def decoding(tokens):
    q, k, v = torch.randn(3, 4, 1, 4 * HEADS, SIZE, device=DEVICE, dtype=DTYPE)
    keys, values = torch.randn(2, 4, tokens + 64, 4 * HEADS, SIZE, device=DEVICE, dtype=DTYPE)

    def by_hand():
        keys[:, tokens : tokens + 1], values[:, tokens : tokens + 1] = k, v
        return sdpa(q, keys[:, : tokens + 1], values[:, : tokens + 1])

    name = "flash_attn, one step with a cache"
    return name, lambda: flash_attn_with_kvcache(q, keys, values, k, v, cache_seqlens=tokens, causal=True), by_hand


def seconds(call):
    start = time.perf_counter()
    call().flatten()[0].item()  # waits for the device
    return time.perf_counter() - start


def peak_bytes(call):
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = sorted((e for e in profile.kineto_results.events() if e.name() == "[memory]"), key=lambda e: e.start_ns())
    return max(accumulate(event.nbytes() for event in events))


def row(ours, by_hand):
    torch.testing.assert_close(ours(), by_hand(), atol=2e-2, rtol=2e-2)
    ratios, deadline = [], time.monotonic() + SECONDS
    while len(ratios) < 3 or time.monotonic() < deadline:
        first, second = (ours, by_hand) if len(ratios) % 2 else (by_hand, ours)
        taken = {first: seconds(first), second: seconds(second)}
        ratios.append(taken[ours] / taken[by_hand])
    return f"{statistics.median(ratios):.2f} | {peak_bytes(ours) / peak_bytes(by_hand):.2f}"


print(f"| Call, on {DEVICE.type} | Time, 1k | Memory, 1k | Time, 16k | Memory, 16k |\n|---|---:|---:|---:|---:|")
for training in (False, True):
    for (name, *short), (_, *long) in zip(cases(1024, training), cases(16384, training), strict=True):
        print(f"| {name} | {row(*short)} | {row(*long)} |", flush=True)
