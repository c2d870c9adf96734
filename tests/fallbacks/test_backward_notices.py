"""A card's backward pass runs on a thread of autograd's, which has none of the program's frames."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn import functional

from accel_shim import ShimWarning

pytestmark = [pytest.mark.targets("cpu", "npu"), pytest.mark.filterwarnings("ignore::accel_shim.ShimWarning")]


@pytest.mark.parametrize("in_a_thread", [False, True])
def test_it_is_said_at_the_line_that_called_backward(in_a_thread):
    weight = torch.ones(1, 1, 2, 2, device="cuda", dtype=torch.half, requires_grad=True)
    loss = functional.avg_pool3d(weight, 1).sum()
    here = lambda: loss.backward()  # noqa: E731
    there = lambda: loss.backward()  # noqa: E731 (a notice is given once for each line)
    with pytest.warns(ShimWarning, match="avg_pool3d_backward") as caught, ThreadPoolExecutor() as pool:
        pool.submit(there).result() if in_a_thread else here()
    places = {(each.filename, each.lineno) for each in caught if each.category is ShimWarning}
    assert places == {(__file__, (there if in_a_thread else here).__code__.co_firstlineno)}
