import threading

import pytest
import torch
from support.hardware import TYPE, assert_on_card, since
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning", "error:.*Disabling")

AUTOCASTS = [
    (lambda: torch.autocast("cuda"), torch.float16),
    (lambda: torch.autocast(device_type="cuda", dtype=torch.bfloat16), torch.bfloat16),
    (lambda: torch.amp.autocast("cuda", torch.float16, True), torch.float16),
    (lambda: torch.amp.autocast("cuda", dtype=torch.float32), torch.float32),
    (lambda: torch.cuda.amp.autocast(), torch.float16),
    (lambda: torch.cuda.amp.autocast(dtype=torch.bfloat16), torch.bfloat16),
    (lambda: torch.cuda.amp.autocast(False), torch.float32),
]


def square():
    return torch.ones(2, 2, device="cuda")


@pytest.mark.parametrize(("autocast", "dtype"), AUTOCASTS)
def test_autocast_in_every_spelling(autocast, dtype):
    with autocast():
        product = square() @ square()
    assert product.dtype == autocast()(torch.mm)(square(), square()).dtype == dtype
    assert_on_card(product, [[2, 2], [2, 2]])
    assert (square() @ square()).dtype == torch.float32


def test_the_state_can_be_read_and_nests():
    assert not torch.is_autocast_enabled()
    with torch.autocast("cuda", dtype=torch.bfloat16):
        assert torch.is_autocast_enabled() and torch.is_autocast_enabled("cuda")
        assert torch.get_autocast_dtype("cuda") == torch.get_autocast_gpu_dtype() == torch.bfloat16
        for device_type in ("cuda", square().device.type):
            with torch.autocast(device_type, enabled=False):
                assert not torch.is_autocast_enabled()
                assert (square() @ square()).dtype == torch.float32
        with torch.autocast("cuda"):
            assert (square() @ square()).dtype == torch.bfloat16
    assert not torch.is_autocast_enabled() and torch.get_autocast_dtype("cuda") == torch.float16


def test_the_state_can_be_set():
    torch.set_autocast_enabled(True)
    try:
        assert (square() @ square()).dtype == torch.float16
        torch.set_autocast_dtype("cuda", torch.bfloat16)
        assert (square() @ square()).dtype == torch.bfloat16
    finally:
        torch.set_autocast_dtype("cuda", torch.float16)
        torch.set_autocast_enabled("cuda", False)
    assert (square() @ square()).dtype == torch.float32


def test_a_sum_does_not_overflow():
    with torch.autocast("cuda"):
        assert torch.full((1000,), 100.0, device="cuda", dtype=torch.half).sum().item() == 100_000


RULES = {
    "exp": (torch.exp, torch.float32),
    "pow": (lambda x: x**2, torch.float32),
    "rpow": (lambda x: 2**x, torch.float32),
    "softmax": (lambda x: x.softmax(-1), torch.float32),
    "softmax with a dtype": (lambda x: x.softmax(-1, dtype=torch.half), torch.float16),
    "sum over a dimension": (lambda x: x.sum(0, keepdim=True), torch.float32),
    "sum with a dtype": (lambda x: x.sum(dtype=torch.half), torch.float16),
    "sum of integers": (lambda x: x.long().sum(), torch.int64),
    "cumsum": (lambda x: x.cumsum(0), torch.float32),
    "norm": (lambda x: x.norm(), torch.float32),
    "layer_norm": (lambda x: F.layer_norm(x, (2,), x[0].float()), torch.float32),
    "group_norm": (lambda x: F.group_norm(x, 1), torch.float32),
    "interpolate": (lambda x: F.interpolate(x[None, None], scale_factor=2.0), torch.float32),
    "mv": (lambda x: torch.mv(x.float(), x[0]), torch.float16),
    "einsum": (lambda x: torch.einsum("ij,ij->ij", x.float(), x), torch.float16),
    "dot of halves": (lambda x: torch.dot(x[0], x[0]), torch.float16),
    "dot of both": (lambda x: torch.dot(x[0], x[0].float()), torch.float32),
    "index_put": (lambda x: x.index_put((x[0].long(),), x[0].float()), torch.float32),
    "relu": (torch.relu, torch.float16),
    "cat": (lambda x: torch.cat([x, x]), torch.float16),
    "cat of the other half type": (lambda x: torch.cat([x.bfloat16()] * 2), torch.bfloat16),
    "stack of both half types": (lambda x: torch.stack([x, x.bfloat16()]), torch.float32),
    "index_copy": (lambda x: x.bfloat16().index_copy(0, x[0, :1].long(), x[:1].bfloat16()), torch.bfloat16),
    "reflection padding": (lambda x: F.pad(x[None], (1, 1), "reflect"), torch.float16),
    "max_pool3d": (lambda x: F.max_pool3d(x[None, None], 1), torch.float16),
    "trace": (torch.trace, torch.float16),
    "grid_sample": (
        lambda x: F.grid_sample(x[None, None], x[None, None] * 0, align_corners=False),
        torch.float16,
    ),
}


@pytest.mark.parametrize("name", RULES)
@since("2.9", "the CPU's own autocast rules cannot be replaced")
def test_cudas_rule_for_each_op(name):
    if name == "trace" and TYPE != "cuda" and torch.__version__ < "2.13":
        pytest.skip("this torch has no such kernel in half for the host")
    op, dtype = RULES[name]
    with torch.autocast("cuda"):
        result = op(square().half())
    assert result.dtype == dtype
    torch.testing.assert_close(result.float(), op(square()).float(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("packed", [False, True])
def test_a_recurrent_layer(kind, packed):
    layer, x = kind(4, 4).cuda(), torch.ones(3, 2, 4, device="cuda")
    given = nn.utils.rnn.pack_padded_sequence(x, [3, 2]) if packed else x
    with torch.autocast("cuda"):
        output = layer(given)[0].data if packed else layer(given)[0]
    wanted = layer(given)[0].data
    assert output.dtype == torch.float16
    torch.testing.assert_close(output.float(), wanted, atol=5e-3, rtol=0)


def test_one_decorator_in_two_threads():
    inside, outside, dtypes = threading.Barrier(2, timeout=60), threading.Barrier(2, timeout=60), []

    @torch.autocast("cuda")
    def forward():
        inside.wait()
        dtypes.append((square() @ square()).dtype)

    def serve():
        forward()
        outside.wait()
        dtypes.append((square() @ square()).dtype)

    threads = [threading.Thread(target=serve) for _ in range(2)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert dtypes == [torch.float16] * 2 + [torch.float32] * 2


class Products(torch.utils.data.IterableDataset):
    def __iter__(self):
        large = torch.full((2, 2), 300.0)
        return (first @ large for first in [large @ torch.eye(2)] * 2)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loaders_work_is_left_alone(workers):
    with torch.autocast("cuda"):
        for batch in torch.utils.data.DataLoader(Products(), num_workers=workers):
            assert batch.dtype == torch.float32 and batch.unique().tolist() == [180_000]
            assert (square() @ square()).dtype == torch.float16


@since("2.9", "the CPU's own autocast rules cannot be replaced")
def test_what_was_moved_to_the_host_is_left_alone():
    with torch.autocast("cuda"):
        host = square().cpu()
        assert (host @ host @ torch.ones(2, 2)).dtype == torch.float32


def test_the_hosts_own_autocast_keeps_its_rules():
    with torch.autocast("cuda"):
        pass
    with torch.autocast("cpu"):
        assert not torch.is_autocast_enabled()
        assert torch.ones(2).bfloat16().sum().dtype == torch.bfloat16
        assert torch.einsum("ij,jk", torch.ones(2, 2), torch.ones(2, 2)).dtype == torch.bfloat16
        assert F.pad(torch.ones(1, 2, 2).bfloat16(), (1, 1), "reflect").dtype == torch.float32
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.bfloat16


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_recomputes_in_the_same_dtypes(reentrant):
    seen = []

    def block(x):
        product = x @ x
        weights = product.softmax(-1)
        seen.append((product.dtype, weights.dtype))
        return weights.sin()

    with torch.autocast("cuda"):
        loss = checkpoint(block, square().requires_grad_(), use_reentrant=reentrant).sum()
    loss.backward()
    assert seen == [(torch.float16, torch.float32)] * 2


@pytest.mark.parametrize(
    ("custom_fwd", "custom_bwd"),
    [
        (torch.cuda.amp.custom_fwd, torch.cuda.amp.custom_bwd),
        (lambda **k: torch.amp.custom_fwd(device_type="cuda", **k), torch.amp.custom_bwd(device_type="cuda")),
    ],
)
@pytest.mark.parametrize(("cast_inputs", "dtype"), [(None, torch.float16), (torch.float32, torch.float32)])
def test_custom_functions(custom_fwd, custom_bwd, cast_inputs, dtype):
    seen = []

    class Square(torch.autograd.Function):
        @staticmethod
        @custom_fwd(cast_inputs=cast_inputs)
        def forward(ctx, x):
            return x @ x

        @staticmethod
        @custom_bwd
        def backward(ctx, grad):
            seen.append((square() @ square()).dtype)
            return grad

    with torch.autocast("cuda"):
        result = Square.apply(square().half().requires_grad_())
    result.sum().backward()
    assert [result.dtype, *seen] == [dtype, dtype]


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.cuda.amp.GradScaler(1024.0, 2.0, 0.5, 2000, True),
        lambda: torch.amp.GradScaler("cuda", 1024.0),
        lambda: torch.GradScaler(init_scale=1024.0),
    ],
)
def test_a_scaler_steps_and_skips(make):
    scaler, weight = make(), nn.Parameter(torch.ones(1, device="cuda"))
    optimizer = torch.optim.SGD([weight], lr=0.25)
    for factor in (2.0, float("inf")):
        optimizer.zero_grad()
        scaler.scale((weight * factor).sum()).backward()
        assert weight.grad.item() == 1024 * factor
        scaler.step(optimizer)
        scaler.update()
        assert_on_card(weight, [0.5])
    assert scaler.get_scale() == 512


def test_the_fifth_parameter_switches_a_scaler_off():
    assert not torch.cuda.amp.GradScaler(1024.0, 2.0, 0.5, 2000, False).is_enabled()
