"""Ops that the target lacks. Each runs another way, with a notice, once the program has used a card."""

from . import custom_ops, flex_attention, host, matmul, optimizers, wider

PATCHES = [patch for part in (host, wider, matmul, custom_ops, flex_attention, optimizers) for patch in part.PATCHES]
