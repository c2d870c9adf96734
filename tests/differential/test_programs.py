"""Hypothesis writes CUDA programs. Each must agree on the CPU, on a card through the shim, and in the card's own name.

With `--target real` on an NVIDIA card, the last two are CUDA itself. Two limits of the CPU are kept out:
a move within one side copies a tensor whose side is unknown, and the host and the card draw from one generator.
"""

import json
import subprocess
import sys
from dataclasses import dataclass

import pytest
from differential import programs
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.hardware import TYPE
from support.processes import IN_FULL, environment

import accel_shim

pytestmark = pytest.mark.targets("npu", "real")

MOVES = {
    "cuda": ["{}.cuda()", '{}.to("cuda")', '{}.to(torch.device("cuda:0"))', 'torch.as_tensor({}, device="cuda")'],
    "cpu": ["{}.cpu()", '{}.to("cpu")', '{}.to(device=torch.device("cpu"))'],
}
VIEWS = ["{}.detach()", "{}.t()", "{}[:]", "{}.data"]
RESULTS = ["{} * 2", "{}.clone()", "torch.ones_like({})", "{}.half().float()", "reloaded({})"]
UNDER_AUTOCAST = ["{0} @ {0}", "({0} @ {0}).sum()", "torch.cat([{0}.bfloat16()] * 2)", "({0} @ {0}).softmax(0)"]
BLOCKS = ['torch.autocast("cuda")', 'torch.autocast("cuda", torch.bfloat16)', 'torch.autocast("cuda", enabled=False)']


@dataclass
class Variable:
    name: str
    side: str
    is_known: bool  # whether CUDA code made or moved it


class Writer:
    """Each public method gives the lines of one step."""

    def __init__(self, draw):
        self.pick = lambda choices: draw(st.sampled_from(list(choices)))
        self._variables = [Variable("t0", "cpu", False), Variable("t1", "cuda", True)]
        self._depth = 0

    def _new(self, expression, side, is_known):
        self._variables.append(Variable(f"t{len(self._variables)}", side, is_known))
        return [f"globals()['{self._variables[-1].name}'] = {expression}"]

    def _on_card(self):
        return self.pick(each for each in self._variables if each.side == "cuda").name

    def _steps(self):
        self._depth += 1
        kinds = [
            name for name in vars(Writer) if name[0] != "_" and (self._depth < 3 or name not in ("block", "thread"))
        ]
        lines = [
            line
            for _ in range(self.pick([12] if self._depth == 1 else [1, 3]))
            for line in getattr(self, self.pick(kinds))()
        ]
        self._depth -= 1
        return lines

    def create(self):
        side = self.pick(MOVES)
        return self._new(f'torch.eye(2, device="{side}")', side, side == "cuda")

    def move(self):
        source = self.pick(self._variables)
        side = self.pick(side for side in MOVES if source.is_known or side != source.side)
        lines = self._new(self.pick(MOVES[side]).format(source.name), side, True)
        return [*lines, f"see({self._variables[-1].name} is {source.name})", f"{source.name}.add_(1)"]

    def view(self):
        source = self.pick(self._variables)
        return self._new(self.pick(VIEWS).format(source.name), source.side, source.is_known)

    def compute(self):
        source = self.pick(self._variables)
        return self._new(self.pick(RESULTS).format(source.name), source.side, False)

    def load(self):
        side = self.pick(MOVES)
        return self._new(f'reloaded({self.pick(self._variables).name}, map_location="{side}")', side, False)

    def mutate(self):
        return [self.pick(["{}.add_(1)", "{}[0] = 5"]).format(self.pick(self._variables).name)]

    def snapshot(self):
        start = [
            "model = nn.Linear(2, 2)",
            "nn.init.eye_(model.weight)",
            self.pick(["model.cuda()", 'model.to("cuda")']),
        ]
        way = self.pick(['model.state_dict()["weight"].cpu()', 'model.cpu().state_dict()["weight"]'])
        return [*start, *self._new(way, "cpu", True), "model.cuda().weight.data.add_(1)", "torch.manual_seed(9)"]

    def seed(self):
        return [f"{self.pick(['torch', 'torch.cuda'])}.manual_seed({self.pick([1, 2])})", *self.draw()]

    def draw(self):
        like = f"torch.rand_like({self._on_card()}.contiguous())"
        return [f"drew({self.pick(['torch.rand(2, 2, device=0)', like])})"]

    def rewind(self):
        return ["kept = torch.cuda.get_rng_state()", *self.draw(), "torch.cuda.set_rng_state(kept)", *self.draw()]

    def fork(self):
        return ['with torch.random.fork_rng([0], device_type="cuda"):', f"    {self.draw()[0]}", *self.draw()]

    def observe(self):
        return [f"see(({self.pick(UNDER_AUTOCAST).format(self._on_card())}).dtype)"]

    def recompute(self):
        return [f"see(recomputes_alike({self._on_card()}, {self.pick([True, False])}))", "torch.manual_seed(8)"]

    def block(self):
        return [
            f"with {self.pick(BLOCKS)}:",
            *(f"    {line}" for line in self._steps() + self.observe()),
            *self.observe(),
        ]

    def thread(self):
        decorator = [f"@{self.pick(BLOCKS)}"] * self.pick([0, 1])
        body = [f"    {line}" for line in self._steps() + self.observe()]
        return [*decorator, "def work():", *body, "in_thread(work)", *self.observe()]


@st.composite
def sources(draw):
    start = ["torch.manual_seed(0)", "t0, t1 = torch.ones(2, 2), torch.zeros(2, 2).cuda()"]
    return "\n".join(start + Writer(draw)._steps())


@pytest.fixture(scope="module")
def on_the_cpu():
    variables = environment("cpu", ACCEL_SHIM_DEVICE="cpu", ACCEL_SHIM_SUMMARY=0)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, programs.__file__], env=variables, **pipes) as process:

        def outcome(source):
            print(json.dumps(source), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield outcome


@settings(
    max_examples=3000 if IN_FULL else 120,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(sources())
def test_a_program_agrees_everywhere(on_the_cpu, source):
    with accel_shim.suspended():
        wanted = programs.outcome(source.replace("cuda", TYPE))
    assert programs.outcome(source) == wanted
    assert on_the_cpu(source) == wanted
