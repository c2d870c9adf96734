"""Written for CUDA alone. `accel-shim port` makes after.py of it, and the two must print the same."""

import argparse

import torch


def _device(card=None):
    """This machine's accelerator, or one card of it. Without an accelerator, the CPU."""
    if isinstance(card, (str, torch.device)):
        return torch.device(card)
    # Counting does not start CUDA, so the program may still fork or choose cards. Compiled code cannot count.
    found = torch.accelerator.is_available() if torch.compiler.is_compiling() else torch.accelerator.device_count()
    return torch.device(torch.accelerator.current_accelerator().type, card) if found else torch.device("cpu")


def _accelerator_type():
    """For comparisons: the type of this machine's accelerator, which is never "cpu"."""
    return _device().type if _device().type != "cpu" else "cuda"


def _device_function(name, otherwise=lambda *args, **kwargs: 0):
    """The function of that name in the device's own module, if it has one."""
    return getattr(torch.get_device_module(_device()), name, otherwise)


def _on_card(device):
    """A context in which that card is the current one."""
    from contextlib import nullcontext

    return getattr(torch.get_device_module(_device()), "device", nullcontext)(device)


def _pinned(tensor):
    """In pinned memory, where there is an accelerator to pin it for."""
    return tensor if _device().type in ("cpu", "mps") else tensor.pin_memory()



parser = argparse.ArgumentParser()
parser.add_argument("--device", default=_device().type, choices=[_device().type, "cpu"])
args = parser.parse_args([])
assert torch.get_device_module(_device()).is_available(), "no cuda"
last = torch.get_device_module(_device()).device_count() - 1
if torch.accelerator.is_available():
    torch.accelerator.set_device_index(last)
torch.manual_seed(0)
_device_function("manual_seed_all", torch.manual_seed)(1)
print(torch.rand(2, device=_device()).tolist(), torch.accelerator.current_device_index() if torch.accelerator.is_available() else 0)

torch.manual_seed(0)
model = torch.nn.Linear(4, 1).to(_device())
optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler(_device().type, enabled=False)
for step in range(3):
    x = _pinned(torch.randn(8, 4)).to(_device(last), non_blocking=True)
    with torch.autocast(_device().type, dtype=torch.float16):
        y = model(x)
    loss = y.float().square().mean()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    print(y.device, y.dtype, loss.item())
with torch.autocast(_device().type, dtype=None if torch.accelerator.is_available() else torch.float16):
    print(model(x).dtype)

Tensor = (lambda *args: torch.FloatTensor(*args).to(_device())) if torch.accelerator.is_available() else torch.FloatTensor
for tensor in (
    torch.ones(1).to(args.device),
    torch.ones(1).to(_device(0)),
    torch.ones(1, device=_device(int(last))),
    torch.ones(1, device=_device(0)),
    torch.ones(1).to(_device(int(last))),
    torch.ones(1).to(_device(), torch.float16),
    torch.LongTensor([1, 2]).to(_device()),
    Tensor([3]),
    torch.arange(2).to(Tensor()),
):
    print(tensor.device, tensor.dtype, tensor.tolist(), tensor.device.type == _accelerator_type(), tensor.device.type == _accelerator_type())
with _on_card(0):
    _device_function("empty_cache")()
    _device_function("reset_peak_memory_stats")()
    print(f"{_device_function('max_memory_allocated')() >= 0}")


@torch.compile(backend="eager", fullgraph=True)
def compiled(x):
    return x.to(_device()) + torch.ones(1, device=_device())


print(compiled(torch.ones(1)))
