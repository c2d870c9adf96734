"""A move between host and card copies, and a move within one side does not. On the CPU that is the shim's work."""

import copy
import io

import numpy as np
import pytest
import torch
from torch import nn

CPU = torch.device("cpu")


def aliased(a, b):
    """Whether a write to one shows in the other."""
    before = b.tolist()
    a.detach().add_(1)
    return b.tolist() != before


def move(tensor, device):
    return tensor.to(device)


TO_CARD = {
    "cuda": lambda x: x.cuda(),
    "index": lambda x: x.cuda(0),
    "to": lambda x: x.to("cuda"),
    "integer": lambda x: x.to(0),
    "device": lambda x: x.to(torch.device("cuda:0")),
    "keyword": lambda x: x.to(device="cuda", dtype=torch.float32, non_blocking=True),
    "type": lambda x: x.type(torch.cuda.FloatTensor),
    "as_tensor": lambda x: torch.as_tensor(x, device="cuda"),
    "other": lambda x: x.to(torch.ones(1, device="cuda")),
    "its device": lambda x: x.to(torch.ones(1, device="cuda").device),
    "get_device": lambda x: x.to((torch.ones(1).cuda() * 2).get_device()),
}
TO_HOST = {
    "cpu": lambda x: x.cpu(),
    "to": lambda x: x.to("cpu"),
    "device": lambda x: x.to(torch.device("cpu")),
    "constant": lambda x: x.to(CPU),
    "keyword": lambda x: x.to(device="cpu"),
    "type": lambda x: x.type(torch.FloatTensor),
    "as_tensor": lambda x: torch.as_tensor(x, device="cpu"),
}


@pytest.mark.parametrize("way", TO_CARD)
def test_a_move_to_the_card_copies_once(way):
    host = torch.zeros(3)
    card = TO_CARD[way](host)
    assert not aliased(card, host)
    assert TO_CARD[way](card) is card


@pytest.mark.parametrize("way", TO_HOST)
@pytest.mark.parametrize("made", ["there", "moved", "computed", "view"])
def test_a_move_to_the_host_copies_once(way, made):
    card = {
        "there": lambda: torch.zeros(3, device="cuda"),
        "moved": lambda: torch.zeros(3).cuda(),
        "computed": lambda: torch.zeros(3).cuda() * 2,
        "view": lambda: torch.zeros(2, 3).cuda()[0],
    }[made]()
    host = TO_HOST[way](card)
    assert not aliased(card, host)
    assert TO_HOST[way](host) is host


def test_a_device_that_is_passed_on_may_be_the_host():
    card = torch.zeros(3, device="cuda")
    assert not aliased(card, move(card, CPU))


def test_a_cache_that_follows_its_input_is_written_in_place():
    cache, x = torch.zeros(3, device="cuda"), torch.ones(1).cuda() * 2
    cache.to(x.device)[0] = 5
    device = x.device
    cache.to(device)[1] = 6
    assert cache.tolist() == [5, 6, 0]


def test_views_share_their_side():
    card = torch.zeros(4, device="cuda")
    card[:2].cuda().add_(1)
    card.detach().to("cuda")[3] = 2
    assert card.tolist() == [1, 1, 0, 2]


def test_each_card_has_its_own_copy():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two cards")
    first = torch.zeros(2, device="cuda:0")
    second = first.to("cuda:1")
    assert not aliased(second, first) and second.get_device() == 1
    with torch.cuda.device(1):
        assert second.cuda() is second and first.cuda() is not first


def test_numpy_arrays_are_not_shared_with_the_card():
    array = np.zeros(3, dtype=np.float32)
    for card in (torch.from_numpy(array).cuda(), torch.as_tensor(array, device="cuda"), torch.asarray(array, device=0)):
        card += 1
    kept = [card.cpu().numpy(), card.numpy(force=True)]
    card += 1
    assert array.tolist() == [0] * 3 and [each.tolist() for each in kept] == [[1] * 3] * 2


def test_a_storage_is_copied_to_the_card():
    host = torch.zeros(4, dtype=torch.uint8)
    host.untyped_storage().cuda().fill_(1)
    assert host.tolist() == [0] * 4


def test_gradients_cross_sides():
    host = torch.ones(2, requires_grad=True)
    card = host.cuda()
    assert not card.is_leaf
    (card.cpu() * 3).sum().backward()
    assert host.grad.tolist() == [3, 3]


def test_a_leaf_that_was_computed_on_the_card_can_be_moved_and_trained():
    delta = (torch.ones(2).cuda() * 2).requires_grad_().to("cuda")
    optimizer = torch.optim.SGD([delta], lr=1)
    delta.sum().backward()
    optimizer.step()
    assert delta.tolist() == [1, 1]


MOVES = {
    "methods": (nn.Module.cuda, nn.Module.cpu),
    "strings": (lambda m: m.to("cuda"), lambda m: m.to("cpu")),
    "devices": (lambda m: m.to(device=torch.device("cuda")), lambda m: m.to(torch.device("cpu"))),
}


@pytest.mark.parametrize("way", MOVES)
def test_a_module_keeps_its_parameters_and_leaves_snapshots_behind(way):
    to_card, to_host = MOVES[way]
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 2))
    model[2].weight = model[0].weight
    parameters, optimizer = list(model.parameters()), torch.optim.SGD(model.parameters(), lr=0.1)

    def step():
        model(torch.tensor([[1.0, 2], [3, 5]]).cuda()).square().sum().backward()
        optimizer.step()

    snapshots = [model.state_dict()]
    to_card(model)
    snapshots.append({name: value.cpu() for name, value in model.state_dict().items()})
    snapshots.append(to_host(model).state_dict())
    wanted = copy.deepcopy(snapshots)
    to_card(model)
    live = model.state_dict()
    to_card(model)
    step()
    torch.testing.assert_close(snapshots, wanted, rtol=0, atol=0)
    torch.testing.assert_close(live, model.state_dict(), rtol=0, atol=0)
    assert not torch.equal(live["0.weight"].cpu(), wanted[0]["0.weight"])
    assert model[2].weight is model[0].weight and all(
        a is b for a, b in zip(parameters, model.parameters(), strict=True)
    )


def test_a_module_that_was_on_the_host_follows_a_tensor_back():
    model = nn.Linear(2, 2).cuda().cpu()
    model.to(torch.ones(1, device="cuda").device)
    assert not aliased(model.weight, model.weight.detach().cpu())


def test_a_parameter_does_not_train_the_array_that_it_came_from():
    array = np.zeros(3, dtype=np.float32)
    model = nn.ParameterList([nn.Parameter(torch.from_numpy(array))]).cuda()
    model[0].detach().add_(1)
    assert array.tolist() == [0] * 3


def test_a_loaded_checkpoint_is_copied_to_the_host():
    file = io.BytesIO()
    torch.save(torch.zeros(2).cuda().cpu(), file)
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location="cuda")
    assert not aliased(loaded, loaded.cpu())


def test_get_device_is_a_device():
    x = torch.ones(2).cuda() * 2
    assert x.get_device() == torch.get_device(x) == 0 and x.cpu().get_device() == -1
    assert torch.zeros(2, device=f"cuda:{x.get_device()}").device == x.device


def test_a_packed_sequence_moves():
    packed = nn.utils.rnn.pack_sequence([torch.ones(2, 1), torch.ones(1, 1)])
    for moved in (packed.cuda(), packed.cuda(0), packed.cuda(device=0), packed.cuda(non_blocking=True)):
        assert moved.data.device == torch.ones(1).cuda().device and not aliased(moved.data, packed.data)
        assert moved.is_cuda == moved.data.is_cuda and moved.batch_sizes.is_cpu
        assert not aliased(moved.data, moved.cpu().data)
