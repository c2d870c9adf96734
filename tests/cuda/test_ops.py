"""Ops and options that CUDA has, and that some targets lack."""

import inspect
import itertools

import pytest
import torch
from support.hardware import assert_on_card, card
from torch.nn import functional
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore")
_numbers = itertools.count()


def random(*shape, dtype=torch.float32):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def value_and_gradient(function, x):
    x = x.detach().requires_grad_()
    result = function(x)
    real = torch.view_as_real(result.resolve_conj()) if result.is_complex() else result
    return result.dtype, real.detach(), *torch.autograd.grad(real.float().sin().sum(), x)


def assert_as_in_float32(function, x, result_dtype):
    dtype, *got = value_and_gradient(function, x.cuda())
    _, *wanted = value_and_gradient(function, x.float())
    assert (dtype, got[0].device, got[1].dtype) == (result_dtype, card(), x.dtype)
    for one, other in zip(got, wanted, strict=True):
        assert_close(one.cpu().float(), other, atol=0.03 * other.abs().max().item(), rtol=0)


HALF_OPS = {
    "avg_pool3d": lambda x: functional.avg_pool3d(x.view(1, 1, 2, 4, 4), 2),
    "bilinear": lambda x: functional.interpolate(x.view(1, 1, 4, 8), (2, 3), mode="bilinear", antialias=True),
    "bicubic": lambda x: functional.interpolate(x.view(1, 1, 4, 8), (2, 3), mode="bicubic", antialias=True),
    "multi_margin": lambda x: functional.multi_margin_loss(x, torch.arange(4, device=x.device)),
    "multilabel": lambda x: functional.multilabel_margin_loss(
        x, torch.arange(2, -6, -1, device=x.device).clamp(-1).repeat(4, 1)
    ),
    "rrelu": lambda x: functional.rrelu(x, 0.25, 0.25, training=True),
    "rrelu_in_place": lambda x: functional.rrelu(x * 1, 0.25, 0.25, training=True, inplace=True),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", HALF_OPS)
def test_half_ops_and_their_gradients(name, dtype):
    assert_as_in_float32(HALF_OPS[name], random(4, 8, dtype=dtype), dtype)


@pytest.mark.parametrize("axes", ["", "2", "n"])
@pytest.mark.parametrize("kind", ["", "i", "r", "ih"])
def test_ffts_of_half_give_complex32(kind, axes):
    assert_as_in_float32(getattr(torch.fft, f"{kind}fft{axes}"), random(4, 8, dtype=torch.half), torch.complex32)


def test_a_convolution_by_fft_in_half():
    def convolve(x):
        spectrum = torch.fft.rfft(x, norm="ortho")
        return torch.fft.irfft(spectrum * spectrum[0] / 2, norm="ortho")

    assert_as_in_float32(convolve, random(4, 8, dtype=torch.half), torch.half)
    assert_on_card(torch.arange(3, device="cuda") / 2, [0, 0.5, 1])


def test_an_fft_in_inference_mode_and_into_out():
    with torch.inference_mode():
        x, out = torch.ones(4, device="cuda", dtype=torch.half), torch.empty(0, device="cuda", dtype=torch.complex32)
        assert torch.fft.rfft(x, out=out) is out
    assert_on_card(torch.view_as_real(out), [[4, 0], [0, 0], [0, 0]])


def test_a_mistake_in_a_half_op_is_still_an_error():
    with pytest.raises(RuntimeError, match="smaller than kernel size"):
        functional.avg_pool3d(torch.ones(1, 1, 2, 2, 2, device="cuda", dtype=torch.half), 3)


def test_a_histogram_of_integers():
    counts = torch.histc(torch.tensor([0, 3, 3, 1, 4], device="cuda"), bins=4, min=0, max=3)
    assert_on_card(counts, [1, 1, 0, 2])
    assert counts.dtype is torch.int64


has_out_dtype = pytest.mark.skipif("dtype" not in torch.ops.aten.mm.overloads(), reason="this torch has no out_dtype")


@has_out_dtype
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["mm", "bmm", "addmm", "baddbmm"])
def test_a_product_of_half_matrices_in_float32(name, dtype):
    batch = (2,) if "b" in name else ()
    operands = [random(*batch, 8, 16, dtype=dtype), random(*batch, 16, 8, dtype=dtype)]
    scales = {"beta": 2, "alpha": 3} if "add" in name else {}
    operands = [random(*batch, 8, 8), *operands] if scales else operands
    wanted = getattr(torch, name)(*(each.float() for each in operands), **scales)
    operands, out = [each.cuda() for each in operands], torch.empty(*batch, 8, 8, device="cuda")
    assert_close(getattr(torch, name)(*operands, out_dtype=torch.float32, **scales), wanted.cuda(), atol=1e-4, rtol=0)
    assert getattr(torch, name)(*operands, out_dtype=torch.float32, out=out, **scales) is out
    assert_close(out, wanted.cuda(), atol=1e-4, rtol=0)


@has_out_dtype
def test_out_dtype_under_autocast():
    x = torch.full((1, 1), 257.0, device="cuda", dtype=torch.half)
    with torch.autocast("cuda"):
        assert_on_card(torch.mm(x, x, out_dtype=torch.float32), [[257 * 257]])


@has_out_dtype
@pytest.mark.targets("cpu", "minimal")  # a vendor's own kernel has its own checks
def test_an_out_dtype_that_is_narrower():
    x = torch.ones(1, 1, device="cuda")
    with pytest.raises(RuntimeError, match="out_dtype must be the same as input dtype or fp32"):
        torch.mm(x, x, out_dtype=torch.half)


CAPTURABLE = [
    name
    for name, kind in vars(torch.optim).items()
    if isinstance(kind, type) and "capturable" in inspect.signature(kind).parameters
]


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("name", CAPTURABLE)
def test_a_capturable_optimizer_takes_the_same_steps(name, foreach):
    def train(**options):
        weight = random(3).cuda().requires_grad_()
        optimizer = getattr(torch.optim, name)([weight], lr=0.1, foreach=foreach, **options)
        for _ in range(3):
            weight.grad = weight.detach().cos()
            optimizer.step()
        return weight

    assert_close(train(capturable=True), train(), atol=1e-4, rtol=0)


@pytest.fixture
def library():
    with torch.library._scoped_library(f"test_ops_{next(_numbers)}", "FRAGMENT") as library:
        yield library


@pytest.mark.parametrize("how", ["custom_op", "register_kernel", "Library.impl", "impl", "a library for CUDA"])
def test_a_custom_op_registered_for_cuda(library, how):
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * torch.full((), 2, device="cuda")

    name = f"{library.ns}::twice"
    if how == "custom_op":
        torch.library.custom_op(name, twice, mutates_args=(), device_types="cuda")
    else:
        library.define("twice(Tensor x) -> Tensor")
    if how == "register_kernel":
        torch.library.register_kernel(name, "cuda", twice, lib=library)
    elif how == "Library.impl":
        library.impl("twice", twice, "CUDA")
    elif how == "impl":
        torch.library.impl(name, ["cuda"], lib=library)(twice)
    elif how == "a library for CUDA":
        other = torch.library.Library(library.ns, "IMPL", "CUDA")
        other.impl(getattr(torch.ops, library.ns).twice.default, twice)
    assert_on_card(getattr(torch.ops, library.ns).twice(torch.ones(2, device="cuda")), [2, 2])


def test_a_custom_op_trains_compiles_and_autocasts(library):
    @torch.library.custom_op(f"{library.ns}::square", mutates_args=(), device_types="cuda")
    def square(x: torch.Tensor) -> torch.Tensor:
        return x * x

    square.register_fake(torch.empty_like)
    square.register_autograd(
        lambda ctx, gradient: 2 * ctx.saved_tensors[0] * gradient,
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    square.register_autocast("cuda", torch.half)
    x = torch.full((1,), 3.0, device="cuda", requires_grad=True)
    for function in (square, torch.compile(lambda x: square(x), backend="aot_eager", fullgraph=True)):
        assert_on_card(*torch.autograd.grad(function(x), x), [6])
        with torch.autocast("cuda"):
            assert function(x).dtype is torch.half
    with torch.autocast("cpu"):
        assert square(x).dtype is torch.float32


def test_a_custom_op_that_writes_is_replayed_by_a_graph(library):
    @torch.library.custom_op(f"{library.ns}::bump", mutates_args=("x",), device_types="cuda")
    def bump(x: torch.Tensor, *, by: int) -> None:
        x.add_(by)

    x, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    bump(x, by=1)
    with torch.cuda.graph(graph):
        bump(x, by=10)
    graph.replay()
    assert_on_card(x, [11])


def test_a_gradient_registered_for_cuda(library):
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, gradient: -gradient)

    library.define("reversed(Tensor x) -> Tensor")
    library.impl("reversed", torch.clone, "CUDA")
    library.impl("reversed", Reversed.apply, "AutogradCUDA")
    x = torch.ones(1, device="cuda", requires_grad=True)
    assert_on_card(*torch.autograd.grad(getattr(torch.ops, library.ns).reversed(x), x), [-1])
