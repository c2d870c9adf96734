"""torch_npu's fused ops give the values and gradients of the plain code that they replace."""

import itertools

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from torch.testing import assert_close

pytestmark = pytest.mark.targets("npu", shim=False)
CARD = "npu:1"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def causal_mask():
    return torch.ones(2048, 2048, dtype=torch.bool, device=CARD).triu(1)


def assert_same(fused, plain, *shapes):
    """In values and gradients, with `fused` on the card and `plain` on the host."""

    def run(function, device):
        leaves = [x.to(device, copy=True).requires_grad_() for x in inputs]
        out = function(*leaves)
        assert out.device == torch.device(device)
        return out, torch.autograd.grad(out.sin().sum(), leaves)

    inputs = [torch.randn(shape) for shape in shapes]
    assert_close(run(fused, CARD), run(plain, "cpu"), check_device=False, atol=1e-5, rtol=1e-4)


def test_rms_norm():
    assert_same(
        lambda x, gamma: torch_npu.npu_rms_norm(x, gamma, epsilon=0.1)[0],
        lambda x, gamma: F.rms_norm(x, (8,), gamma, 0.1),
        (2, 3, 8),
        (8,),
    )


@pytest.mark.parametrize("mode", ["half", "interleave"])
def test_rotary_mul_turns_pairs_as_complex_numbers(mode):
    angles, is_half = torch.randn(1, 1, 5, 4), mode == "half"
    both = angles.repeat(1, 1, 1, 2) if is_half else angles.repeat_interleave(2, -1)

    def plain(x):
        pairs = x.chunk(2, -1) if is_half else (x[..., ::2], x[..., 1::2])
        turned = torch.view_as_real(torch.complex(*pairs) * (1j * angles).exp())
        return (turned.mT if is_half else turned).flatten(-2)

    assert_same(lambda x: torch_npu.npu_rotary_mul(x, both.cos().to(x), both.sin().to(x), mode), plain, (2, 3, 5, 8))


def test_gated_activations():
    assert_same(torch_npu.npu_swiglu, lambda x: F.silu(x[:, :3]) * x[:, 3:], (2, 6))
    assert_same(lambda x: torch_npu.npu_geglu(x)[0], lambda x: x[:, :3] * F.gelu(x[:, 3:], approximate="tanh"), (2, 6))
    assert_same(lambda x: torch_npu.npu_geglu(x, 0, 0, True)[0], lambda x: F.gelu(x[:1]) * x[1:], (2, 6))


def attend(q, k, v, visible=None):
    return F.scaled_dot_product_attention(q, k, v, visible, scale=0.3, enable_gqa=True)


ROWS, COLUMNS = 3, 5
QKV = (2, 4, ROWS, 8), (2, 2, COLUMNS, 8), (2, 2, COLUMNS, 8)
ALL = torch.ones(ROWS, COLUMNS, dtype=torch.bool)
LAYOUTS = {  # to and from BNSD
    "BNSD": (lambda x: x, lambda x: x),
    "BSND": (lambda x: x.transpose(1, 2), lambda x: x.transpose(1, 2)),
    "BSH": (lambda x: x.transpose(1, 2).flatten(2), lambda x: x.unflatten(2, (-1, 8)).transpose(1, 2)),
    "SBH": (lambda x: x.permute(2, 0, 1, 3).flatten(2), lambda x: x.unflatten(2, (-1, 8)).permute(1, 2, 0, 3)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_attention_in_each_layout(layout):
    there, back = LAYOUTS[layout]
    assert_same(
        lambda *qkv: back(torch_npu.npu_fusion_attention(*map(there, qkv), 4, layout, scale=0.3)[0]), attend, *QKV
    )


@pytest.mark.parametrize(
    ("options", "visible"),
    [
        ({"sparse_mode": 2}, ALL.tril()),
        ({"sparse_mode": 3}, ALL.tril(2)),
        ({"sparse_mode": 4, "pre_tockens": 1, "next_tockens": 0}, ALL.tril(2).triu(1)),
        ({}, ALL.triu(1)),
    ],
    ids=["top left", "bottom right", "band", "explicit"],
)
def test_attention_with_each_mask(options, visible, causal_mask):
    mask = causal_mask if options else ~visible.to(CARD)
    assert_same(
        lambda *qkv: torch_npu.npu_fusion_attention(*qkv, 4, "BNSD", atten_mask=mask, scale=0.3, **options)[0],
        lambda *qkv: attend(*qkv, visible),
        *QKV,
    )


def test_attention_refuses_a_mask_that_a_card_would_misread():
    q = torch.ones(1, 1, 4, 8, device=CARD)
    with pytest.raises(RuntimeError, match="needs the compressed atten_mask"):
        torch_npu.npu_fusion_attention(q, q, q, 1, "BNSD", atten_mask=q[0, 0, :, :4].bool(), sparse_mode=3)


def packed_options(causal_mask):
    return {"atten_mask": causal_mask, "sparse_mode": 3, "actual_seq_qlen": (2, 7), "actual_seq_kvlen": (2, 7)}


def test_attention_keeps_packed_sequences_apart(causal_mask):
    def plain(*qkv):
        visible = torch.block_diag(torch.ones(2, 2), torch.ones(5, 5)).tril().bool()
        return attend(*(x.transpose(0, 1) for x in qkv), visible).transpose(0, 1)

    options = packed_options(causal_mask)
    assert_same(
        lambda *qkv: torch_npu.npu_fusion_attention(*qkv, 4, "TND", scale=0.3, **options)[0],
        plain,
        *((7, heads, 8) for heads in (4, 2, 2)),
    )


@pytest.mark.parametrize("keep_prob", [1.0, 0.5])
@pytest.mark.parametrize("layout", ["BNSD", "TND"])
def test_attentions_gradient_op_agrees_with_backward(layout, keep_prob, causal_mask):
    shapes = QKV if layout == "BNSD" else [(7, heads, 8) for heads in (4, 2, 2)]
    options = {"keep_prob": keep_prob} | (packed_options(causal_mask) if layout == "TND" else {})
    qkv = [torch.randn(shape, device=CARD, requires_grad=True) for shape in shapes]
    out, maxima, sums, _, seed, offset, _ = torch_npu.npu_fusion_attention(*qkv, 4, layout, scale=0.3, **options)
    options |= {"softmax_max": maxima, "softmax_sum": sums, "attention_in": out, "seed": seed, "offset": offset}
    upstream = torch.randn_like(out)
    gradients = torch_npu.npu_fusion_attention_grad(*qkv, upstream, 4, layout, scale_value=0.3, **options)
    assert_close(gradients[:3], torch.autograd.grad(out, qkv, upstream))


def test_mixture_of_experts():
    tokens, weights, shares = torch.randn(5, 4), torch.randn(3, 4, 6), torch.rand(5, 2)
    experts = torch.rand(5, 3).topk(2).indices
    expected = torch.einsum("ti,tkio,tk->to", tokens, weights[experts], shares)
    counts = experts.flatten().bincount(minlength=3).tolist()
    rows, places = torch_npu.npu_moe_token_permute(tokens.to(CARD), experts.to(CARD, torch.int32))
    for kind, groups in enumerate([list(itertools.accumulate(counts)), counts]):
        options = {"group_list": torch.tensor(groups, device=CARD), "group_list_type": kind}
        [out] = torch_npu.npu_grouped_matmul([rows], [weights.to(CARD)], split_item=2, group_type=0, **options)
        assert_close(torch_npu.npu_moe_token_unpermute(out, places, shares.to(CARD)), expected.to(CARD))


def test_autocast_leaves_a_fused_op_alone():
    q = torch.randn(1, 1, 4, 8, device=CARD)
    expected = torch_npu.npu_fusion_attention(q, q, q, 1, "BNSD")[0]
    with torch.autocast("npu"):
        assert torch_npu.npu_fusion_attention(q, q, q, 1, "BNSD")[0].equal(expected)
