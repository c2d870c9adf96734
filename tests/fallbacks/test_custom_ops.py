"""Which of a custom op's kernels serves the target."""

import pytest
import torch
from support.hardware import TYPE, accelerator, assert_on_card

from accel_shim import ShimWarning

pytestmark = [pytest.mark.targets("cpu", "npu"), pytest.mark.filterwarnings("ignore:.*registered for CUDA")]
OWN_KEY = torch._C._dispatch_key_for_device(TYPE)


@pytest.fixture
def library():
    torch.ones(1, device="cuda")
    with torch.library._scoped_library("test_custom_ops", "FRAGMENT") as library:
        library.define("op(Tensor x) -> Tensor")
        yield library


def call():
    return torch.ops.test_custom_ops.op(torch.ones(1, device="cuda"))


def needs_nvidia(x):
    raise ImportError("No module named 'triton'")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("key", [OWN_KEY, "CompositeExplicitAutograd"])
def test_a_kernel_that_serves_the_target_is_preferred(library, key, order):
    for kernel, its_key in [(needs_nvidia, "CUDA"), (lambda x: x + 1, key)][::order]:
        library.impl("op", kernel, its_key)
    assert_on_card(call(), [2])


def test_an_error_in_the_only_kernel_is_the_programs_own(library):
    library.impl("op", needs_nvidia, "CUDA")
    with pytest.raises(ImportError, match="triton"):
        call()


@accelerator
def test_the_hosts_kernel_serves_only_where_cudas_cannot(library):
    library.impl("op", lambda x: torch.from_numpy(x.numpy() + 1), "CPU")
    library.impl("op", lambda x: x + 2 if x.item() == 1 else needs_nvidia(x), "CUDA")
    assert_on_card(call(), [3])
    with pytest.warns(ShimWarning, match="runs on the host"):
        assert_on_card(torch.ops.test_custom_ops.op(torch.zeros(1, device="cuda")), [1])
