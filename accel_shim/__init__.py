"""Run PyTorch code written for CUDA, unedited, on the accelerator that is really there."""

__version__ = "0.1.0"
