"""Code that never names CUDA does the same with the shim on. Each test runs unpatched first, and then patched."""

import copy
import pickle
import warnings
from functools import partial
from unittest import mock

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import accel_shim

pytestmark = pytest.mark.targets("cpu", "minimal", shim=False)
early_zeros = torch.zeros
HANDLED = {torch.zeros_like: "zeros_like", torch.Tensor.to: "to", torch.Tensor.is_cuda.__get__: "is_cuda"}


@pytest.fixture(scope="module", autouse=True, params=["unpatched", "patched"])
def shim(request):
    if request.param == "unpatched":
        yield
    else:
        with accel_shim.apply():
            torch.ones(1).cuda()
            yield


class Recording(TorchFunctionMode):
    def __init__(self):
        self.seen = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.seen.append((func, kwargs or {}))
        return func(*args, **(kwargs or {}))


def test_a_mode_sees_each_call_once():
    x = torch.ones(1)
    with Recording() as mode:
        torch.zeros(1), torch.tensor([1], device="cpu"), x.to(torch.half), x.to("cpu"), x.new_ones(1), x.is_cuda
    assert mode.seen == [
        (torch.zeros, {}),
        (torch.tensor, {"device": "cpu"}),
        (torch.Tensor.to, {}),
        (torch.Tensor.to, {}),
        (torch.Tensor.new_ones, {}),
        (torch.Tensor.is_cuda.__get__, {}),
    ]


def test_a_table_made_before_apply_still_matches():
    class Handled(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            if func in HANDLED:
                seen.append(HANDLED[func])
            return super().__torch_function__(func, types, args, kwargs)

    seen, x = [], torch.ones(1).as_subclass(Handled)
    assert {type(torch.zeros_like(x)), type(x.to(torch.half)), type(x.new_ones(1))} == {Handled}
    assert x.is_cuda is False
    assert seen == ["zeros_like", "to", "is_cuda"]


def test_a_duck_is_asked_by_a_factory():
    class Duck:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return func

    assert torch.ones_like(Duck()) == torch.ones_like


def test_a_subclass_overrides_and_calls_up():
    class Counting(torch.Tensor):
        def to(self, *args, **kwargs):
            return super().to(*args, **kwargs) + 1

    assert torch.zeros(1).as_subclass(Counting).to(torch.half).item() == 1


def test_lazy_modules():
    model = nn.Sequential(nn.LazyLinear(2), nn.LazyBatchNorm1d()).to("cpu").to(torch.float64)
    assert model(torch.ones(3, 4, dtype=torch.float64)).shape == (3, 2)


def test_meta():
    with torch.device("meta"):
        model, made = nn.Linear(2, 2), [torch.zeros(1), early_zeros(1), torch.tensor([1.0]), torch.arange(2)]
    assert all(tensor.is_meta for tensor in (model.weight, *made))
    assert model.to_empty(device="cpu").weight.is_cpu


def test_a_factory_kept_in_a_model():
    class Model(nn.Module):
        make = torch.ones

    model = Model()
    assert model.make(2).tolist() == [1, 1]
    kept = {
        "partial": partial(torch.ones, 2),
        "bound": torch.zeros(2).to,
        "generator": torch.Generator().manual_seed(3),
    }
    for twin in (copy.deepcopy(kept), pickle.loads(pickle.dumps(kept))):
        assert twin["partial"]().tolist() == [1, 1]
        assert twin["bound"](torch.half).dtype is torch.half
        assert type(twin["generator"]) is torch._C.Generator and twin["generator"].initial_seed() == 3


def test_a_bound_method():
    x = torch.ones(1)
    assert (x.to.__name__, x.to.__self__ is x, x.to == x.to, x.new_ones.__name__) == ("to", True, True, "new_ones")


def test_generator_is_a_class():
    class Seeded(torch.Generator):
        pass

    assert isinstance(torch.default_generator, torch.Generator) and isinstance(Seeded(), torch.Generator)
    assert type(torch.Generator()) == torch.Generator  # noqa: E721
    assert isinstance(None, torch.Generator | None) and not isinstance(torch.Generator(), Seeded)


@pytest.mark.parametrize("name", ["torch.zeros", "torch.Tensor.to", "torch.cuda.is_available", "torch.Generator"])
@pytest.mark.parametrize("autospec", [None, True])
def test_mock_patch(name, autospec):
    before = eval(name)
    with mock.patch(name, autospec=autospec, return_value="mocked"):
        assert eval(name)() == "mocked"
    assert eval(name) is before


def test_mock_patch_of_one_tensor_and_of_a_property():
    x = torch.ones(1)
    with mock.patch.object(x, "to", return_value="mocked"):
        assert x.to("cpu") == "mocked"
    with mock.patch.object(torch.Tensor, "is_cuda", new_callable=mock.PropertyMock, return_value=True):
        assert x.is_cuda
    assert not x.is_cuda


MISTAKES = [
    lambda: torch.zeros("a"),
    lambda: torch.zeros(1, device="gpu"),
    lambda: torch.zeros(1, device=[0]),
    lambda: torch.zeros(1, device=-1),
    lambda: torch.zeros(1, original=1, self=2),
    lambda: torch.empty(1 << 60),
    lambda: torch.zeros[0],
    lambda: torch.ones(1).to("gpu"),
    lambda: torch.ones(1).to(1.5, 2, 3, 4, 5),
    lambda: torch.ones(1).to(self=1),
    lambda: torch.Tensor.to(),
    lambda: torch.Tensor.to(1, "cpu"),
    lambda: setattr(torch.ones(1), "is_cuda", True),
    lambda: nn.Linear(1, 1).to(torch.int32),
    lambda: nn.Linear(1, 1).to("gpu"),
    lambda: torch.Generator("gpu"),
    lambda: torch.autocast("gpu"),
    lambda: torch.autocast(1),
    lambda: torch.autocast(),
    lambda: torch.autocast("cpu", typo=1),
    lambda: torch.jit.load("no such file"),
]
_errors = {}


@pytest.mark.parametrize("number", range(len(MISTAKES)))
def test_errors_keep_type_and_text(number):
    with pytest.raises(Exception) as caught:
        MISTAKES[number]()
    error = caught.type, str(caught.value).partition("\n")[0]
    assert error == _errors.setdefault(number, error)


def from_c():
    return torch.tensor(torch.ones(1))


def from_c_again():
    return torch.tensor(torch.ones(1))


def from_python():
    return torch.autocast("cpu", dtype=torch.float32)


def caught_by(action, *functions, **ignore):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter(action)
        if ignore:
            warnings.filterwarnings("ignore", **ignore)
        for function in functions:
            function()
    return [(warning.filename, warning.lineno) for warning in caught]


def line_of(function):
    return __file__, function.__code__.co_firstlineno + 1


names_its_caller = pytest.mark.skipif(torch.__version__ < "2.10", reason="this torch's warning names torch's own line")


@pytest.mark.parametrize("function", [from_c, pytest.param(from_python, marks=names_its_caller)])
def test_a_warning_names_the_line_and_obeys_filters(function):
    assert caught_by("always", function, function) == [line_of(function)] * 2
    assert caught_by("default", function, function) == [line_of(function)]
    assert caught_by("once", function, function) == [line_of(function)]
    assert caught_by("always", function, module=__name__) == []
    with warnings.catch_warnings(), pytest.raises(UserWarning):
        warnings.filterwarnings("error", module=__name__)
        function()


def test_each_line_warns_once():
    assert caught_by("default", from_c, from_c_again, from_c) == [line_of(from_c), line_of(from_c_again)]
