"""PyPI's torchvision is built for CUDA. Beside another torch its operators do not load, and its import then fails."""

import torch

if torch.version.cuda is None:
    for name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
