"""Random numbers. They follow the plugin's seed and offset, but are not a card's."""

import math

import numpy as np
import torch

from ..calls import kernel


def generator(seed, offset):
    return torch.Generator("cpu").manual_seed(hash((seed, offset)))


def drawn_by(method):
    """For a kernel whose last two parameters are the seed and the offset."""
    return lambda x, *arguments: method(x.clone(), *arguments[:-2], generator=generator(*arguments[-2:]))


draw_normal = kernel("InplaceNormal", "inout float float int64 int64", drawn_by(torch.Tensor.normal_))
kernel("NormalFloatFloat", "float float int64 int64 inout", lambda *words: draw_normal(words[-1], *words[:-1]))
kernel("InplaceUniform", "inout double double int64 int64", drawn_by(torch.Tensor.uniform_))
kernel("InplaceRandom", "inout int64 int64 int64 int64", drawn_by(torch.Tensor.random_))
kernel("InplaceBernoulli InplaceBernoulliTensor", "inout in int64 int64", drawn_by(torch.Tensor.bernoulli_))
kernel("Multinomial", "in int64 bool int64 int64 out", drawn_by(torch.multinomial))
kernel("Randperm", "int64 int64 int64 out", lambda n, *at: torch.randperm(n, generator=generator(*at), device="cpu"))


@kernel("DropoutGenMaskV2", "in double int64 int64 - inout")
def dropout_mask(shape, probability, seed, offset, mask):
    """One bit for each element."""
    kept = torch.rand(mask.numel() * 8, generator=generator(seed, offset), device="cpu") >= probability
    return torch.from_numpy(np.packbits(kept.numpy()))


@kernel("DropoutDoMask", "in in double out")
def dropout(x, mask, probability):
    kept = torch.from_numpy(np.unpackbits(mask.numpy(), count=math.prod(x.shape)))
    return x * kept.view(x.shape) / (1 - probability)
