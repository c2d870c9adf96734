import pytest
import torch
from support.hardware import card, shimmed, since
from torch.nn.attention import flex_attention as flex
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore")
LENGTH = 256


def inputs():
    """Four heads of queries over two of keys and values."""
    torch.manual_seed(0)
    return [torch.randn(1, heads, LENGTH, 16).cuda().requires_grad_() for heads in (4, 2, 2)]


def textbook_scores(query, key, keep, bias=0):
    scores = query @ key.repeat_interleave(2, 1).mT / 4 + bias
    return scores.masked_fill(~keep.cuda(), -torch.inf)


def assert_same_with_gradients(got, wanted, leaves):
    assert got.device == card()
    got, wanted = ((each, *torch.autograd.grad(each.sin().sum(), leaves)) for each in (got, wanted))
    assert_close(got, wanted, atol=5e-3, rtol=5e-3)


def causal():
    mask = flex.create_block_mask(lambda batch, head, q, k: q >= k, None, None, LENGTH, LENGTH, device="cuda")
    return mask, torch.ones(LENGTH, LENGTH).tril().bool()


@pytest.mark.parametrize("compiled", [False, True])
@since("2.10", "flex_attention is served in eager mode only")
def test_values_and_gradients_with_a_learnt_bias(compiled):
    (query, key, value), (mask, keep) = inputs(), causal()
    bias = torch.randn(LENGTH).cuda().requires_grad_()
    attend = torch.compile(flex.flex_attention, fullgraph=True) if compiled else flex.flex_attention
    got = attend(query, key, value, lambda score, b, h, q, k: score + bias[k], mask, enable_gqa=True)
    wanted = textbook_scores(query, key, keep, bias).softmax(-1) @ value.repeat_interleave(2, 1)
    assert_same_with_gradients(got, wanted, (query, key, value, bias))


@since("2.10", "flex_attention is served in eager mode only")
def test_compiled_it_visits_only_the_masks_blocks():
    query, key, value = inputs()
    counts, indices = torch.tensor([[[1, 1]]]), torch.tensor([[[[1, 0], [0, 1]]]])
    mask = flex.BlockMask.from_kv_blocks(counts.int().cuda(), indices.int().cuda())
    got = torch.compile(lambda *x: flex.flex_attention(*x, block_mask=mask, enable_gqa=True))(query, key, value)
    keep = ~torch.block_diag(*torch.ones(2, 128, 128)).bool()
    wanted = textbook_scores(query, key, keep).softmax(-1) @ value.repeat_interleave(2, 1)
    assert_same_with_gradients(got, wanted, (query, key, value))


@pytest.mark.skipif(not hasattr(flex, "AuxRequest"), reason="this torch has no return_aux")
def test_compiled_it_gives_the_scores_statistics():
    (query, key, value), (mask, keep) = (each.detach() for each in inputs()), causal()
    options = {"block_mask": mask, "enable_gqa": True, "return_aux": flex.AuxRequest(lse=True, max_scores=True)}
    _, aux = torch.compile(lambda *x: flex.flex_attention(*x, **options))(query, key, value)
    scores = textbook_scores(query, key, keep)
    assert_close(tuple(aux), (scores.logsumexp(-1), scores.amax(-1)), atol=5e-3, rtol=5e-3)


@shimmed  # older releases have no autocast rule for it
def test_under_autocast():
    (query, key, value), (mask, keep) = inputs(), causal()
    with torch.autocast("cuda", torch.half):
        got = flex.flex_attention(query.half(), key.half(), value.half(), block_mask=mask, enable_gqa=True)
    wanted = textbook_scores(query, key, keep).softmax(-1) @ value.repeat_interleave(2, 1)
    assert_close(got, wanted.half(), atol=2e-2, rtol=2e-2)


@shimmed  # CUDA's unfused kernel copies a constant from the host, which a capture refuses
@since("2.10", "flex_attention is served in eager mode only")
def test_in_a_graph():
    (query, key, value), (mask, keep) = (each.detach() for each in inputs()), causal()
    attend, graph = torch.compile(flex.flex_attention), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = attend(query * 2, key, value, block_mask=mask, enable_gqa=True)
    query.normal_()
    graph.replay()
    assert_close(got, textbook_scores(query * 2, key, keep).softmax(-1) @ value.repeat_interleave(2, 1))
