"""What a program took from torch, or put into it, before apply()."""

import functools
import pickle
import sys
import traceback
import warnings
from types import ModuleType

import pytest
import torch

import accel_shim

pytestmark = pytest.mark.usefixtures("clean_process")

EARLY = """
import functools, torch
table, row = {"zeros": torch.zeros}, [torch.zeros]
make = functools.partial(torch.zeros, device="cuda")
move = functools.partial(torch.Tensor.to, device="cuda")
def by_default(make=torch.zeros): return make(1, device="cuda")
def by_keyword(*, make=torch.zeros): return make(1, device="cuda")
by_closure = (lambda make: lambda: make(1, device="cuda"))(torch.zeros)
class Model:
    plain, static = torch.zeros, staticmethod(torch.zeros)
    def __init__(self): self.own = torch.zeros
model = Model()
"""
USES = ["make(1)", "move(torch.zeros(1))", "by_default()", "by_keyword()", "by_closure()"]
HOLDERS = ["table['zeros']", "row[0]", "model.plain", "model.static", "model.own"]


@pytest.fixture
def early(monkeypatch, tmp_path):
    module = ModuleType("early")
    module.__file__ = str(tmp_path / "early.py")
    monkeypatch.setitem(sys.modules, "early", module)
    exec(EARLY, vars(module))
    return vars(module)


def test_references_follow_apply_and_revert(early):
    with accel_shim.apply():
        for use in [*USES, *(f"{holder}(1, device='cuda')" for holder in HOLDERS)]:
            assert eval(use, early).tolist() == [0], use
    assert all(eval(holder, early) is torch.zeros for holder in [*HOLDERS, "make.func"])


def test_a_partial_in_a_running_function(early):
    exec("def main(apply):\n make = functools.partial(torch.ones, device='cuda')\n apply()\n return make(1)", early)
    assert early["main"](accel_shim.apply).tolist() == [1]


@pytest.mark.parametrize("name", ["zeros", "ones_like", "tensor"])
def test_a_factory_that_someone_wrapped_first(name, monkeypatch):
    from accel_shim.patches.placement.factories import factory_targets

    real = getattr(torch, name)
    monkeypatch.setattr(torch, name, lambda *args, **kwargs: real(*args, **kwargs))
    assert f"torch:{name}" in factory_targets.__wrapped__()
    with accel_shim.apply():
        assert getattr(torch, name)(torch.ones(1) if "like" in name else 1, device="cuda").numel() == 1


def test_a_generator_pickles_as_without_the_shim():
    generator = torch.Generator().manual_seed(3)
    before = pickle.dumps(generator)
    with accel_shim.apply():
        assert pickle.loads(pickle.dumps(generator)).initial_seed() == 3
        assert pickle.dumps(generator)[:60] == before[:60] and b"torch._C" in before[:60]


def test_a_swapped_function_keeps_its_defaults_and_takes_new_ones(monkeypatch):
    function = torch.amp.GradScaler.__init__
    before = function.__defaults__, function.__kwdefaults__
    with accel_shim.apply():
        assert (function.__defaults__, function.__kwdefaults__) == before
        monkeypatch.setattr(function, "__defaults__", ("cuda", 4.0, *before[0][2:]))
        assert torch.amp.GradScaler().get_scale() == 4


def test_a_traceback_shows_the_lines_that_ran():
    with accel_shim.apply(), pytest.raises(ValueError) as caught:
        torch.autocast(5)
    forwarder = traceback.extract_tb(caught.tb)[1]
    assert forwarder.name == "__init__" and forwarder.line.endswith("(*args, **kwargs)")


@pytest.mark.parametrize(("everyone", "this_module"), [("ignore", "always"), ("error", "ignore"), ("ignore", "error")])
def test_a_filter_by_module_beats_a_general_one(everyone, this_module):
    def outcome():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter(everyone)
            warnings.filterwarnings(this_module, module=__name__)
            try:
                functools.partial(torch.tensor, torch.ones(1))()
            except UserWarning:
                return "raised"
            return [warning.filename for warning in caught], len(warnings.filters)

    before = outcome()
    with accel_shim.apply():
        assert outcome() == before
