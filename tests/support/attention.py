"""Textbook attention in float32 on the host, and what the property-based tests of the stand-ins share."""

import torch
from hypothesis import HealthCheck, settings

from .hardware import card

TOLERANCE = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 4e-2}


def examples(count):
    return settings(
        max_examples=count, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )


def random(*shape, dtype=torch.float32):
    return torch.randn(*shape).to(card(), dtype)


def integers(values):
    return torch.tensor(values, dtype=torch.int32, device=card())


def host(tensor):
    return tensor.detach().cpu().float().clone()


def seen(queries, keys, left=None, right=None, top_left=False):
    """(queries, keys), True where the key is at most `left` before the query's own position and `right` after."""
    ahead = torch.arange(keys) - torch.arange(queries)[:, None] - (0 if top_left else keys - queries)
    return (-ahead <= (torch.inf if left is None else left)) & (ahead <= (torch.inf if right is None else right))


def scores_of(q, k, keep=None, scale=None, softcap=0.0, slopes=None, bias=None):
    """(heads, queries, keys) for one sample of (length, heads, size)."""
    k = k.repeat_interleave(q.shape[1] // k.shape[1], 1)
    scores = q.transpose(0, 1) @ k.permute(1, 2, 0) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    if slopes is not None:
        distance = (torch.arange(len(q))[:, None] + len(k) - len(q) - torch.arange(len(k))).abs()
        scores = scores - slopes[:, None, None] * distance
    if bias is not None:
        scores = scores + bias
    return scores if keep is None else scores.masked_fill(~keep, -torch.inf)


def textbook(q, k, v, keep=None, **options):
    scores = scores_of(q, k, keep, **options)
    blind = scores.isneginf().all(-1, keepdim=True)
    weights = scores.masked_fill(blind, 0).softmax(-1) * ~blind
    return (weights @ v.repeat_interleave(q.shape[1] // v.shape[1], 1).transpose(0, 1)).transpose(0, 1)


def rotated(x, cos, sin, interleaved):
    """As multiplication by a complex number. `x` is (length, heads, size), and the tables have a row a position."""
    half = cos.shape[-1]
    real = torch.arange(half) * (2 if interleaved else 1)
    imaginary = real + (1 if interleaved else half)
    product = torch.complex(x[..., real], x[..., imaginary]) * torch.complex(cos, sin)[:, None]
    return x.index_copy(-1, real, product.real).index_copy(-1, imaginary, product.imag)


def assert_close(got, wanted, dtype=None):
    assert got.device == card()
    tolerance = TOLERANCE[dtype or got.dtype]
    torch.testing.assert_close(host(got), wanted.detach(), atol=tolerance, rtol=tolerance)


def assert_same_function(function, reference, *inputs):
    """Hold the value and the gradients of `function` on the card to those of `reference` on the host."""
    given, copies = [x.requires_grad_() for x in inputs], [host(x).requires_grad_() for x in inputs]
    got, wanted = function(*given), reference(*copies)
    assert_close(got, wanted, inputs[0].dtype)
    weights = random(*got.shape, dtype=got.dtype)
    expected = torch.autograd.grad(wanted, copies, host(weights), materialize_grads=True)
    for gradient, right in zip(torch.autograd.grad(got, given, weights), expected, strict=True):
        size = max([1.0, *right.abs().flatten().tolist()])  # rounding errors grow with the largest term
        assert_close(gradient / size, right / size, inputs[0].dtype)
    return got
