"""Prints what the compilers make of code that never names CUDA. It must be the same with the shim on and off."""

import json
import re
import sys
import warnings
from typing import Optional

import torch
import torch.distributed.optim  # scripts its optimizers when it is imported
from torch import nn
from torch._dynamo.utils import counters
from torch.utils.checkpoint import checkpoint

warnings.simplefilter("ignore")
DEVICE = sys.argv[1]
early_zeros = torch.zeros


def factories(x):
    made = torch.zeros(4, device=x.device) + torch.arange(4, device=x.device) + early_zeros(4).to(x)
    like = torch.ones_like(x, memory_format=torch.preserve_format) + x.new_full((4,), 2.0) + x.to("cpu").to(x.device)
    return made + like.to(torch.float32).sum(0) + torch.tensor([1.0], device=x.device)


def sized(x):
    return torch.tensor([x.shape[0]]) + torch.as_tensor(1)


def given(x, device: torch.device, generator: Optional[torch.Generator] = None):  # noqa: UP045 (TorchScript)
    return torch.ones(1, device=device) + x.to(device) + torch.rand(1, generator=generator).to(device) * 0


def autocast(x):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return (x.cpu() @ x.cpu()).sum()


class Quiet(torch.autocast):
    def __init__(self):
        super().__init__("cpu", enabled=False)


def autocast_subclass(x):
    with Quiet():
        return x @ x


@torch.autocast("cpu")
def decorated(x):
    return x.cpu() @ x.cpu()


def autocast_setter(x):
    torch.set_autocast_enabled("cpu", False)
    return x + 1


class Function(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


def custom_function(x):
    with torch.autocast("cpu"):
        return Function.apply(x)


def generator(x):
    made = torch.Generator().manual_seed(1)
    return x.cpu() + torch.rand(4, generator=made) + isinstance(made, torch.Generator)


def checkpointed(x):
    return checkpoint(lambda y: (y + torch.ones(4, device=y.device)).sin(), x, use_reentrant=False)


def broken(x):
    x = x + torch.ones(4, device=x.device)
    torch._dynamo.graph_break()
    return torch.from_numpy(torch.ones(4).numpy()) + x.to("cpu", copy=True) + torch.tensor(x.tolist())


def default_device(x):
    with torch.device("cpu"), torch.random.fork_rng(devices=[]):
        return x.cpu() + torch.ones(4)


def nested(x):
    return torch.nested.nested_tensor([x[0].cpu(), x[1, :2].cpu()], layout=torch.jagged).values() + 1


def types(x):
    return x.cpu().type(torch.FloatTensor).double() + torch.FloatTensor([1]) + len(x.type())


def bound(x):
    move, make = x.to, x.new_ones
    return move(torch.float16) + make(4) + torch.Tensor.to(x, torch.float16)


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def tidy(text):
    """Without source locations, and without addresses."""
    return re.sub(r" *#.*|0x[0-9a-f]+", "", str(text))


def renumbered(graph):
    """The tracer names values after the variables of whichever frame is nearest."""
    numbers = {}
    return re.sub(r"%[\w.]+", lambda name: f"%{numbers.setdefault(name[0], len(numbers))}", tidy(graph))


def compiled(function, *args):
    graphs = []

    def backend(graph, inputs):
        graphs.append(tidy(graph.code))
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    torch._dynamo.reset()
    counters.clear()
    run = torch.compile(function, backend=backend)
    results = [str(run(*args)) for _ in range(2)]
    return {"graphs": graphs, "results": results, "breaks": sum(counters["graph_break"].values())}


def exported(function, x, strict):
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    return tidy(torch.export.export(Calling(function), (x,), dynamic_shapes=shapes, strict=strict).graph_module.code)


def fast_path():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval()
    attention, x = nn.MultiheadAttention(4, 2, batch_first=True).eval(), torch.ones(1, 3, 4)
    with torch.no_grad(), torch.profiler.profile() as profile:
        layer(x), attention(x, x, x)
    return sorted({event.name for event in profile.events()} & FUSED)


def language_model():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 8}
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=1, use_cache=False, **sizes)).eval().to(DEVICE)
    with torch.no_grad():
        return compiled(lambda ids: model(ids).logits, torch.tensor([[1, 2, 3]], device=DEVICE))


FUSED = {"aten::_transformer_encoder_layer_fwd", "aten::_native_multi_head_attention"}
PROGRAMS = (
    *(factories, sized, autocast, autocast_subclass, decorated, autocast_setter, custom_function, generator),
    *(checkpointed, broken, default_device, nested, types, bound),
)

if __name__ == "__main__":
    torch.manual_seed(0)
    x = torch.randn(4, 4).to(DEVICE)
    seen = {f"compile {program.__name__}": compiled(program, x) for program in PROGRAMS}
    seen["compile a factory"] = compiled(torch.zeros_like, x)
    for program in (factories, sized):
        seen |= {f"export {program.__name__} {strict}": exported(program, x, strict) for strict in (False, True)}
    if hasattr(torch.jit, "script"):
        seen |= {
            f"script {program.__name__}": tidy(torch.jit.script(program).graph)
            for program in (factories, given, autocast)
        }
        seen["script attention"] = tidy(torch.jit.script(nn.TransformerEncoderLayer(4, 2, 8)).inlined_graph)
        seen["trace"] = renumbered(torch.jit.trace(factories, x).graph)
    seen["fx"] = tidy(
        torch.fx.symbolic_trace(lambda x: x.new_ones(4).to("cpu") + torch.zeros_like(x) + torch.ones(4)).code
    )
    seen["fast path"] = fast_path()
    if "--transformers" in sys.argv:
        seen["language model"] = language_model()
    print(json.dumps(seen))
