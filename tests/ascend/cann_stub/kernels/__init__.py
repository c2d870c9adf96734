"""What the stub computes, with torch's CPU kernels. The parameters are those of the plugin's calls of CANN."""

from ..calls import FUNCTIONS, call
from . import attention, collectives, elementwise, indexing, layers, optimizers, random_numbers, reductions

__all__ = [
    "FUNCTIONS",
    "attention",
    "call",
    "collectives",
    "elementwise",
    "indexing",
    "layers",
    "optimizers",
    "random_numbers",
    "reductions",
]
