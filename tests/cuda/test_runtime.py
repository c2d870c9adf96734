import threading

import pytest
import torch
from support.hardware import CARDS, TYPE, accelerator, assert_on_card, two_cards
from torch.cuda import current_device, is_available


def test_the_probes_say_yes():
    assert torch.cuda.is_available() is is_available() is True
    assert torch.cuda.device_count() == CARDS
    torch.cuda.init()
    assert torch.cuda.is_initialized() is True
    assert_on_card(torch.ones(1, device="cuda" if torch.cuda.is_available() else "meta"))


@pytest.mark.parametrize("device", [0, "cuda:0", torch.device("cuda", 0)], ids=repr)
def test_choosing_and_waiting_in_every_spelling(device):
    torch.cuda.set_device(device)
    torch.cuda.synchronize(device)
    with torch.cuda.device(device):
        assert current_device() == 0 and type(current_device()) is int


def test_a_tensors_own_device_is_accepted():
    tensor = torch.ones(1, device="cuda")
    torch.cuda.set_device(tensor.device)
    torch.cuda.synchronize(tensor.device)
    with torch.cuda.device(tensor.device), torch.cuda.device_of(tensor), torch.cuda.device(tensor.get_device()):
        assert_on_card(torch.ones(1, device=torch.cuda.current_device()))


def test_set_device_needs_an_index():
    with pytest.raises(ValueError, match="specified index"):
        torch.cuda.set_device("cuda")


@accelerator
def test_the_host_is_not_a_card():
    with pytest.raises(ValueError, match="Expected a cuda device"):
        torch.cuda.set_device("cpu")
    with torch.cuda.device_of(torch.ones(1)):
        assert current_device() == 0


@two_cards
def test_a_block_chooses_a_card_and_goes_back():
    with pytest.raises(KeyError), torch.cuda.device(1):
        second = torch.ones(1, device="cuda")
        raise KeyError
    assert_on_card(second, index=1)
    assert current_device() == 0
    with torch.cuda.device_of(second), torch.cuda.device(-1), torch.cuda.device(None):
        assert current_device() == 1


@two_cards
def test_each_thread_has_its_own_card():
    torch.cuda.set_device(1)
    seen = []
    thread = threading.Thread(target=lambda: seen.append(torch.ones(1).cuda()))
    thread.start()
    thread.join()
    assert_on_card(seen[0], index=0)


def test_properties_have_cudas_types():
    properties = torch.cuda.get_device_properties(0)
    assert properties.name == torch.cuda.get_device_name() == torch.cuda.get_device_name(device="cuda:0") != ""
    assert (properties.major, properties.minor) == torch.cuda.get_device_capability() >= (8, 0)
    assert torch.cuda.is_bf16_supported() is torch.cuda.is_bf16_supported(including_emulation=False) is True
    assert properties.name in repr(properties)
    assert not hasattr(properties, "no_such_field")
    if TYPE != "toy":  # which reports neither
        assert properties.total_memory == torch.cuda.mem_get_info()[1]
        assert type(properties.multi_processor_count) is int and properties.multi_processor_count > 0


def test_the_backend_flags_are_accepted():
    for flags, name in [
        (torch.backends.cudnn, "benchmark"),
        (torch.backends.cudnn, "deterministic"),
        (torch.backends.cudnn, "allow_tf32"),
        (torch.backends.cuda.matmul, "allow_tf32"),
        (torch.backends.cuda.matmul, "allow_fp16_reduced_precision_reduction"),
    ]:
        before = getattr(flags, name)
        setattr(flags, name, not before)
        assert getattr(flags, name) is not before
        setattr(flags, name, before)
    torch.backends.cuda.preferred_linalg_library("default")
    torch.backends.cuda.cufft_plan_cache.clear()
    assert torch.backends.cuda.cufft_plan_cache[0].size == 0


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "only_fused",
    [
        lambda: torch.backends.cuda.sdp_kernel(enable_flash=True, enable_math=False, enable_mem_efficient=False),
        lambda: torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.EFFICIENT_ATTENTION),
    ],
)
def test_attention_runs_when_only_nvidias_kernels_are_allowed(only_fused):
    ones = torch.ones(1, 1, 4, 8, device="cuda", dtype=torch.half)
    with only_fused():
        result = torch.nn.functional.scaled_dot_product_attention(ones, ones, ones, dropout_p=1e-9)
    assert_on_card(result, ones.tolist())
    assert torch.backends.cuda.flash_sdp_enabled() and torch.backends.cuda.mem_efficient_sdp_enabled()


@two_cards
def test_collectives_within_a_process():
    def spread(*rows):
        return [torch.tensor(row, device=index, dtype=torch.float) for index, row in enumerate(rows)]

    def values(tensors):
        return [tensor.tolist() for tensor in tensors]

    nccl = torch.cuda.nccl
    nccl.all_reduce(summed := spread([1, 2], [3, 4]))
    nccl.broadcast(copied := spread([1, 2], [3, 4]), root=1)
    nccl.reduce(largest := spread([1, 5], [3, 4]), op=2)
    nccl.all_gather(spread([1], [2]), gathered := spread([0, 0], [0, 0]))
    nccl.reduce_scatter(spread([1, 2], [3, 4]), scattered := spread([0], [0]))
    assert values(summed) == [[4, 6], [4, 6]] and values(copied) == [[3, 4], [3, 4]]
    assert values(largest) == [[3, 5], [3, 4]] and values(gathered) == [[1, 2], [1, 2]]
    assert values(scattered) == [[4], [6]]
