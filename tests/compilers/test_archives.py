"""torch.jit.load of archives from other machines, made here by renaming the device in one saved on the CPU."""

import io
import struct
import zipfile

import pytest
import torch
from support.hardware import TYPE, assert_on_card, card, torchscript, two_cards
from torch import nn

pytestmark = [
    pytest.mark.targets("cpu", "npu"),
    torchscript,
    pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning"),
]
ABSENT = ["cuda", "xpu", "mlu" if TYPE == "npu" else "npu"]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor([1.0, 2.0], device="meta"))
        self.register_buffer("tail", self.weight.data[1:])
        self.register_buffer("counter", torch.tensor([7]))
        self.label, self.device = "meta", torch.device("meta")

    def forward(self, x):
        return x.to(self.device) * self.weight + torch.ones(2, device=torch.device("meta"))


def pickled(text):
    return b"X" + struct.pack("<I", len(text)) + text.encode()


def renamed(module, device, old="meta"):
    """As if `module` had been on `device`. Storages that were on meta hold 1.0 and 2.0."""
    saved, result = io.BytesIO(), io.BytesIO()
    torch.jit.save(module, saved)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(result, "w") as copy:
        for name in source.namelist():
            data = source.read(name)
            if name.endswith(".py"):
                data = data.replace(f'"{old}"'.encode(), f'"{device}"'.encode())
            elif name.endswith(".pkl"):
                data = data.replace(pickled(old), pickled(device))
            elif name.endswith("/data/0") and old == "meta":
                data = struct.pack("<2f", 1, 2)
            copy.writestr(name, data)
    result.seek(0)
    return result


@pytest.mark.parametrize("device", ABSENT)
def test_tensors_and_code_go_to_the_card(device, tmp_path):
    path = tmp_path / "cuda:0.pt"
    path.write_bytes(renamed(torch.jit.script(Model()), f"{device}:0").read())
    model = torch.jit.load(path)
    assert_on_card(model.weight, [1, 2])
    assert_on_card(model(torch.ones(2)), [2, 3])
    assert (model.counter.device.type, model.counter.item(), model.label) == ("cpu", 7, f"{device}:0")
    assert model.tail.untyped_storage().data_ptr() == model.weight.untyped_storage().data_ptr()


@pytest.mark.parametrize("device", ABSENT)
@pytest.mark.parametrize("where", ["cuda", torch.device("cuda:0"), "cpu"], ids=str)
def test_map_location(device, where):
    model = torch.jit.load(renamed(torch.jit.script(Model()), f"{device}:0"), map_location=where)
    assert {model.weight.device, model.counter.device} == {torch.device("cpu") if where == "cpu" else card()}
    assert model.weight.tolist() == [1, 2]


def test_a_trace_with_its_constants():
    offset = torch.tensor([1.0, 2.0])
    traced = torch.jit.trace(lambda x: x.to("cpu") + offset + torch.ones(2, device="cpu"), torch.ones(2))
    assert_on_card(torch.jit.load(renamed(traced, "cuda:0", old="cpu"))(torch.ones(2)), [3, 4])


@two_cards
def test_the_card_is_kept():
    model = torch.jit.load(renamed(torch.jit.script(Model()), "cuda:1"))
    assert_on_card(model(torch.ones(2)), [2, 3], index=1)


@two_cards
def test_a_card_that_is_not_there():
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.jit.load(renamed(torch.jit.script(Model()), "cuda:7"))


def test_extra_files_and_a_host_archive():
    saved, extra = io.BytesIO(), {"note": ""}
    torch.jit.save(torch.jit.script(nn.Linear(1, 1)), saved, _extra_files={"note": "cuda:0"})
    assert torch.jit.load(io.BytesIO(saved.getvalue()), _extra_files=extra).weight.is_cpu
    assert extra == {"note": b"cuda:0"}


@pytest.mark.parametrize("keep", [0, 10, 500])
def test_a_broken_archive_gets_torchs_error(keep):
    with pytest.raises(RuntimeError, match=r"PytorchStreamReader|reader failed|read file"):
        torch.jit.load(io.BytesIO(renamed(torch.jit.script(Model()), "cuda:0").read(keep)))
