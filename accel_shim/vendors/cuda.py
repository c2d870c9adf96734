"""NVIDIA's CUDA and AMD's ROCm, where torch is left untouched."""

from __future__ import annotations

from ..targets.vendor import Vendor

VENDOR = Vendor("cuda", "NVIDIA CUDA or AMD ROCm", backend="nccl", counting_is_fork_safe=True, float64=True)
