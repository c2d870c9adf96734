"""Fused attention, as far as the plugin's scaled_dot_product_attention uses it."""

import torch

from ..calls import kernel
from .random_numbers import dropout

AS_MASKED, CAUSAL = 0, 2  # values of sparse_mode
OPTIONS = "double double int64 int64 - str - int64"


def weights_of(query, key, bias, mask, scale, before, after, layout, mode):
    is_windowed = mode == AS_MASKED and min(before, after) < max(query.shape[-2], key.shape[-2])
    if layout != "BNSD" or bias is not None or mode not in (AS_MASKED, CAUSAL) or is_windowed:
        raise NotImplementedError
    scores = query @ key.mT * scale
    if mode == CAUSAL:
        mask = scores.new_ones(scores.shape[-2:]).triu(1)
    if mask is not None:
        scores = scores.masked_fill(mask.bool(), -torch.inf)
    return scores.softmax(-1).nan_to_num()


def dropped(weights, mask, kept):
    return weights if mask is None else dropout(weights, mask, 1 - kept)


def for_each_head(query, *shared):
    return (tensor.repeat_interleave(query.shape[1] // tensor.shape[1], 1) for tensor in shared)


@kernel("FlashAttentionScore", f"in in in in in - in - {OPTIONS} - - - out")
def forward(query, key, value, bias, drop_mask, mask, scale, kept, *options):
    key, value = for_each_head(query, key, value)
    return dropped(weights_of(query, key, bias, mask, scale, *options), drop_mask, kept) @ value


@kernel("FlashAttentionScoreGrad", f"in in in in in in - in - - - - - {OPTIONS} out out out")
def backward(query, key, value, grad, bias, drop_mask, mask, scale, kept, *options):
    groups = (key.shape[1], -1)
    key, value = for_each_head(query, key, value)
    weights = weights_of(query, key, bias, mask, scale, *options)
    to_weights = dropped(grad @ value.mT, drop_mask, kept)
    to_scores = weights * (to_weights - (to_weights * weights).sum(-1, True)) * scale
    to_key, to_value = to_scores.mT @ query, dropped(weights, drop_mask, kept).mT @ grad
    return to_scores @ key, to_key.unflatten(1, groups).sum(2), to_value.unflatten(1, groups).sum(2)
