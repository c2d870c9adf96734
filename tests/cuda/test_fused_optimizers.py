from functools import partial

import pytest
import torch
from support.hardware import assert_on_card

OPTIMIZERS = {
    "SGD": partial(torch.optim.SGD, lr=0.1, weight_decay=0.1),
    "SGD with momentum": partial(torch.optim.SGD, lr=0.1, momentum=0.9),
    "Adam": partial(torch.optim.Adam, lr=0.1, eps=1),  # with a small eps, the scale would cancel out
    "AdamW": partial(torch.optim.AdamW, lr=0.1, eps=1),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_fused_step_is_unscaled_and_skips_an_overflow(name):
    weights, expected = torch.ones(2, device="cuda", requires_grad=True), torch.ones(2, requires_grad=True)
    fused, plain = OPTIMIZERS[name]([weights], fused=True), OPTIMIZERS[name]([expected])
    scaler = torch.amp.GradScaler("cuda", init_scale=8.0)
    for slope in (2.0, torch.inf, 3.0):
        fused.zero_grad()
        scaler.scale((weights * slope).sum()).backward()
        scaler.step(fused)
        scaler.update()
        if slope != torch.inf:
            expected.grad = torch.full((2,), slope)
            plain.step()
    assert_on_card(weights)
    torch.testing.assert_close(weights.cpu(), expected)
