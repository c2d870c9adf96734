"""The mathematics that the stand-ins share, in plain torch.

Attention takes (batch, length, heads, size) tensors, or (tokens, heads, size) when samples are packed end to end.
"""
