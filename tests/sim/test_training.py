"""Layers, optimizers and loss scaling give what they give on the CPU."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

pytestmark = pytest.mark.targets("npu", shim=False)
DEVICE = torch.accelerator.current_accelerator().type
vendor = torch.get_device_module(DEVICE)

CONVOLUTIONAL = nn.Sequential(
    nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.SiLU(), nn.MaxPool2d(2), nn.ConvTranspose2d(4, 2, 2), nn.GroupNorm(1, 2)
)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (CONVOLUTIONAL, (2, 3, 8, 8)),
        (nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True), (2, 5, 8)),
        (nn.LSTM(4, 6, 2, bidirectional=True), (5, 2, 4)),
        (nn.GRU(4, 6), (5, 2, 4)),
    ],
    ids=["convolutional", "transformer", "lstm", "gru"],
)
def test_layer(layer, shape):
    def run(device):
        model = copy.deepcopy(layer).to(device)
        out = model(x.to(device))
        out = out[0] if isinstance(out, tuple) else out
        out.sin().sum().backward()
        assert out.device == torch.device(device)
        with torch.inference_mode():
            return out, model.eval()(x.to(device)), [p.grad for p in model.parameters()]

    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    assert_close(run(f"{DEVICE}:1"), run("cpu"), check_device=False, atol=1e-4, rtol=1e-4)


def test_attention():
    def attend(x):
        return F.scaled_dot_product_attention(x, x, x, is_causal=True)

    x = torch.randn(1, 2, 5, 8)
    assert_close(attend(x.to(DEVICE)), attend(x).to(DEVICE))


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.AdamW])
@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}], ids=str)
def test_optimizer(kind, options):
    options = options | ({"momentum": 0.9} if kind is torch.optim.SGD else {})

    def train(device):
        weight = torch.ones(3, device=device, requires_grad=True)
        optimizer = kind([weight], lr=0.1, **options)
        for _ in range(3):
            optimizer.zero_grad()
            weight.square().sum().backward()
            nn.utils.clip_grad_norm_([weight], 1.0)
            optimizer.step()
        return weight.cpu()

    assert_close(train(f"{DEVICE}:1"), train("cpu"))


@pytest.mark.parametrize("make_scaler", [lambda scale: torch.amp.GradScaler(DEVICE, scale), vendor.amp.GradScaler])
def test_scaler_skips_a_step_that_overflowed(make_scaler):
    model, scaler = nn.Linear(4, 4).to(DEVICE), make_scaler(4.0)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for factor in (1.0, float("inf")):
        before = model.weight.clone()
        optimizer.zero_grad()
        with vendor.amp.autocast():
            out = model(torch.ones(2, 4, device=DEVICE))
        scaler.scale(out.float().mean() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        assert out.dtype == torch.float16 and model.weight.equal(before) == (factor != 1)
    assert scaler.get_scale() == 2
