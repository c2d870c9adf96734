import pytest
import torch
from support.hardware import CARDS, accelerator, assert_on_card, card, two_cards


def draw(device="cuda", **options):
    return torch.rand(4, device=device, **options).tolist()


@pytest.mark.parametrize("seed", [torch.cuda.manual_seed, torch.cuda.random.manual_seed_all, torch.manual_seed])
def test_a_seed_repeats(seed):
    seed(5)
    first = draw()
    seed(6)
    other = draw()
    seed(5)
    assert draw() == first != other
    assert torch.cuda.initial_seed() == 5


def test_a_random_seed_differs():
    torch.cuda.seed()
    first = torch.cuda.initial_seed()
    torch.cuda.seed_all()
    assert torch.cuda.initial_seed() != first


@two_cards
def test_manual_seed_is_for_the_current_card():
    torch.cuda.manual_seed_all(1)
    with torch.cuda.device(1):
        torch.cuda.manual_seed(2)
    assert [generator.initial_seed() for generator in torch.cuda.default_generators[:2]] == [1, 2]


@accelerator
def test_the_hosts_generator_is_apart():
    state = torch.get_rng_state()
    torch.cuda.manual_seed_all(9)
    draw()
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("device", [(), (0,), ("cuda:0",), (torch.device("cuda"),)], ids=repr)
def test_a_state_goes_back(device):
    state = torch.cuda.get_rng_state(*device)
    assert (state.dtype, state.device.type) == (torch.uint8, "cpu")
    first = draw()
    torch.cuda.set_rng_state(state, *device)
    assert draw() == first != draw()


def test_every_cards_state_goes_back():
    states = torch.cuda.get_rng_state_all()
    first = [draw(index) for index in range(CARDS)]
    torch.cuda.set_rng_state_all(states)
    assert len(states) == CARDS and [draw(index) for index in range(CARDS)] == first


@pytest.mark.filterwarnings("ignore:.*available devices")
@pytest.mark.parametrize(
    "options", [{}, {"devices": [0]}, {"devices": [torch.device("cuda:0")], "device_type": "cuda"}], ids=repr
)
def test_fork_rng(options):
    with torch.random.fork_rng(**options):
        inside = draw()
    assert draw() == inside != draw()


@pytest.mark.parametrize(
    "make", [lambda: torch.Generator("cuda"), lambda: torch.Generator(device=torch.device("cuda:0"))]
)
def test_a_generator_of_ones_own(make):
    generator = make().manual_seed(3)
    assert isinstance(generator, torch.Generator) and generator.device.type == card().type
    assert draw(generator=generator) == draw(generator=make().manual_seed(3))
    assert_on_card(torch.randn(1, device="cuda", generator=generator))
