"""Where a device in a scanned file comes from. One that the program made still says "cuda"; a tensor's does not."""

from __future__ import annotations

import ast
import re
from enum import Flag, auto

from .findings import DIFFERS, Advice
from .scopes import MOST_HOPS, Scope, last_name, string


class Origin(Flag):
    NONE = 0
    CUDA = auto()  # the program spelled out a CUDA device
    OTHER = auto()  # it spelled out, or was configured with, some device
    TENSOR = auto()
    UNKNOWN = auto()


CUDA_DEVICE = re.compile(r"cuda(:(\d+|%[dis]|\{[\w:]*\})?)?")
_SETTINGS = re.compile(r"(^|_)(args|opts?|options|cfg|conf|config|flags|hparams|settings)$", re.IGNORECASE)
_CARD_NUMBER = re.compile(r"(^|_)(rank|gpu|(gpu|device|dev|cuda)_?(id|idx|index|num)|current_device|int)$")

_WAY_OUT = 'x.is_cuda, x.device.type != "cpu", or a comparison with accel_shim.device().type'


class Devices:
    def __init__(self, target: str) -> None:
        self._target = target
        self._origins: dict[ast.expr, Origin] = {}

    def origin(self, node: ast.expr, scope: Scope, hops: int = 0) -> Origin:
        if node not in self._origins and hops < MOST_HOPS:
            self._origins[node] = Origin.NONE  # for `device = torch.device(device)`
            self._origins[node] = self._trace(node, scope, hops + 1)
        return self._origins.get(node, Origin.UNKNOWN)

    def compared(self, one: ast.expr, others: list[ast.expr], scope: Scope) -> Advice | None:
        """For a test of whether `one` is, or holds, any of `others`."""
        if any(string(other) == self._target for other in others):
            return None
        if not any(Origin.CUDA in self.origin(other, scope) for other in others):
            return None
        origin, truth = self.origin(one, scope), f'a tensor\'s device is "{self._target}" here'
        if Origin.TENSOR in origin:
            return Advice(DIFFERS, "a tensor's device compared with CUDA", f"{truth}, so they never match", _WAY_OUT)
        if Origin.UNKNOWN in origin and _is_type_of_device(one):
            reason = f"matches a device that the program made, but not one taken from a tensor: {truth}"
            return Advice(DIFFERS, 'a device\'s type compared with "cuda"', reason, _WAY_OUT)
        return None

    def _trace(self, node: ast.expr, scope: Scope, hops: int) -> Origin:
        def of(*parts: ast.expr) -> Origin:
            found = Origin.NONE
            for part in parts:
                found |= self.origin(part, scope, hops)
            return found

        match node:
            case ast.Constant(str(text)):
                return Origin.CUDA if CUDA_DEVICE.fullmatch(text) else Origin.OTHER
            case ast.JoinedStr([first, *_]) | ast.BinOp(first) | ast.FormattedValue(first):
                return of(first)
            case ast.Call(ast.Attribute(owner, "format" | "lower")) | ast.Attribute(owner, "type"):
                return of(owner)
            case ast.Call(ast.Name("str"), [argument]):
                return of(argument)
            case ast.Call(function, [argument, *_]) if scope.meaning(function) == "torch.device":
                return of(argument) & ~Origin.UNKNOWN or Origin.OTHER
            case ast.Call(function) if scope.meaning(function) == "accel_shim.device":
                return Origin.OTHER
            case ast.IfExp(_, body, orelse):
                return of(body, orelse)
            case ast.BoolOp(_, values):
                return of(*values)
        if (binding := scope.binding(node)) and binding.values:
            found = Origin.NONE
            for value, home in binding.values:
                found |= self.origin(value, home, hops)
            return found
        if isinstance(node, ast.Attribute) and node.attr == "device":
            return Origin.OTHER if _SETTINGS.search(last_name(node.value)) else Origin.TENSOR
        return Origin.UNKNOWN


def _is_type_of_device(node: ast.expr) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "type"


def is_card_number(node: ast.expr, scope: Scope) -> bool:
    """Whether this is an integer, judged by its value or its name."""
    for value, _ in scope.values(node):
        for choice in (value.body, value.orelse) if isinstance(value, ast.IfExp) else (value,):
            if isinstance(choice, ast.Constant) and type(choice.value) is int:
                return True
            if _CARD_NUMBER.search(last_name(choice.func if isinstance(choice, ast.Call) else choice).lower()):
                return True
    return False
