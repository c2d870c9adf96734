import pytest
import torch
from support.hardware import not_on_apple, two_cards

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
SIZE = 64 << 20
SLACK = SIZE // 8  # on the CPU the figures are those of the whole process


def block(device="cuda"):
    return torch.ones(SIZE, dtype=torch.uint8, device=device)


def test_figures_follow_an_allocation():
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    held = block()
    assert torch.cuda.memory_allocated("cuda:0") - before == pytest.approx(SIZE, abs=SLACK)
    assert torch.cuda.memory_reserved(held.device) >= SIZE <= torch.cuda.memory_cached(0)
    del held
    assert torch.cuda.memory_allocated() == pytest.approx(before, abs=SLACK)
    assert torch.cuda.max_memory_allocated() - before == pytest.approx(SIZE, abs=SLACK)


@not_on_apple("it keeps no peak")
def test_a_peak_between_two_queries_is_seen_until_it_is_reset():
    torch.cuda.reset_max_memory_allocated()
    before = torch.cuda.max_memory_allocated()
    block()
    assert torch.cuda.max_memory_allocated() - before == pytest.approx(SIZE, abs=SLACK)
    torch.cuda.reset_peak_memory_stats("cuda")
    assert torch.cuda.max_memory_allocated() == pytest.approx(before, abs=SLACK)


def test_the_statistics_agree_and_have_cudas_types():
    held = block()
    free, total = info = torch.cuda.mem_get_info(0)
    assert type(info) is tuple and type(free) is type(total) is int and 0 < free <= total - held.nbytes
    flat = torch.cuda.memory_stats()["allocated_bytes.all.current"]
    nested = torch.cuda.memory_stats_as_nested_dict()["allocated_bytes"]["all"]["current"]
    assert flat == pytest.approx(nested, abs=SLACK) and flat >= SIZE
    assert "allocated" in torch.cuda.memory_summary(abbreviated=True).lower()


@two_cards
def test_each_card_has_its_own_figures():
    before = [torch.cuda.memory_allocated(index) for index in (0, 1)]
    held = block("cuda:1")
    grown = [torch.cuda.memory_allocated(index) - before[index] for index in (0, 1)]
    assert grown == [0, pytest.approx(held.nbytes, abs=512)]  # Ascend pads each block


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: torch.empty(1 << 50, dtype=torch.uint8, device="cuda"),
        lambda: torch.ones(1, dtype=torch.uint8).expand(1 << 50).to("cuda", torch.int8),
    ],
)
def test_running_out_raises_cudas_error(allocate):
    with pytest.raises(torch.cuda.OutOfMemoryError, match="out of memory"):
        allocate()


def test_a_bad_fraction_is_refused():
    with pytest.raises(ValueError, match="Invalid fraction"):
        torch.cuda.set_per_process_memory_fraction(1.5)
    torch.cuda.set_per_process_memory_fraction(1.0, 0)
    assert torch.cuda.get_per_process_memory_fraction() == pytest.approx(1)
