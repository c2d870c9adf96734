"""The rules for Python code: what each node of a file will do on the target."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from . import nvidia, records
from .devices import CUDA_DEVICE, Devices, Origin, is_card_number
from .files import is_file
from .findings import DIFFERS, ROUTED, Advice
from .records import Records
from .scopes import Scope, last_name, string
from .tree import Guard, Placed

_NCCL = re.compile(r"(\w+:\w+,)?(cuda:)?nccl(,\w+:\w+)?", re.IGNORECASE)
_CARD_KEYWORDS = ("device_ids", "device_id")
_FLOAT64 = ("torch.float64", "torch.double", "torch.complex128", "torch.cdouble", "torch.cuda.DoubleTensor")
_NEVER_FAKED = {
    "torch.version.cuda": "None",
    "torch.backends.cudnn.version": "None",
    "torch.backends.cudnn.is_available": "False",
    "torch.backends.cuda.is_built": "False",
    "torch.utils.cpp_extension.CUDA_HOME": "None",
}
_CAPABILITY = "torch.cuda.get_device_capability"
_BUILDERS = "torch.utils.cpp_extension"
_EXTENSION = replace(nvidia.KERNEL, subject="CUDA extension")
_BY_STRING = {
    "flash_attention_2": Advice(
        DIFFERS, '"flash_attention_2"', "falls back to SDPA where there is no such kernel", 'attn_implementation="sdpa"'
    ),
    "CUDAExecutionProvider": Advice(
        DIFFERS, '"CUDAExecutionProvider"', "ONNX Runtime is not patched, and runs on the CPU", "the vendor's provider"
    ),
}
_DEVICE_NAME = Advice(
    ROUTED, '"cuda"', "means the target wherever torch is given it as a device", "accel_shim.device()", "routed"
)


class Rules:
    """For one file. A rule that speaks for a node's children marks them, so that each use is named once."""

    def __init__(self, known: Records, folder: Path) -> None:
        self._known, self._folder = known, folder
        self._vendor, self._devices = known.vendor, Devices(known.vendor.type)
        self._spoken_for: set[ast.AST] = set()

    def apply(self, nodes: list[Placed]) -> Iterator[tuple[int, Advice]]:
        for node, scope, guard in nodes:
            rule = getattr(self, f"_on_{type(node).__name__}", None)
            if rule is None or node in self._spoken_for:
                continue
            for advice in filter(None, rule(node, scope)):
                expected = Guard.IMPORTS if _is_import(node) else Guard.CALLS
                yield _line(node), advice.guarded() if expected in guard else advice

    def _on_Import(self, node: ast.Import, scope: Scope) -> Iterator[Advice | None]:
        return (self._package(alias.name) for alias in node.names)

    def _on_ImportFrom(self, node: ast.ImportFrom, scope: Scope) -> Iterator[Advice | None]:
        return (self._package(f"{node.module}.{alias.name}") for alias in node.names if not node.level)

    def _package(self, module: str) -> Advice | None:
        advice = nvidia.package(module, self._vendor.type)
        return None if advice and _is_own(module.partition(".")[0], self._folder) else advice

    def _on_Compare(self, node: ast.Compare, scope: Scope) -> Iterator[Advice | None]:
        for left, right in zip([node.left, *node.comparators], node.comparators, strict=False):
            choices = right.elts if isinstance(right, (ast.Tuple, ast.List, ast.Set)) else [right]
            yield self._devices.compared(left, choices, scope) or self._devices.compared(right, [left], scope)
            self._spoken_for.update(side for side in (left, *choices) if string(side))

    def _on_Dict(self, node: ast.Dict, scope: Scope) -> Iterator[Advice | None]:
        self._spoken_for.update(key for key in node.keys if key and string(key))  # as in {"nvcc": flags}
        return iter(())

    def _on_Subscript(self, node: ast.Subscript, scope: Scope) -> Iterator[Advice | None]:
        self._spoken_for.update(filter(string, [node.slice]))
        return iter(())

    def _on_Match(self, node: ast.Match, scope: Scope) -> Iterator[Advice | None]:
        choices = [part.value for case in node.cases for part in ast.walk(case.pattern) if type(part) is ast.MatchValue]
        self._spoken_for.update(choice for choice in choices if string(choice))
        yield self._devices.compared(node.subject, choices, scope)

    def _on_Call(self, node: ast.Call, scope: Scope) -> Iterator[Advice | None]:
        function, name = node.func, self._meaning(node.func, scope) or ""
        arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
        method = function.attr if isinstance(function, ast.Attribute) else None
        if name == "torch.device" and node.args:
            yield self._bare_integer(node.args[0], scope)
        elif name.startswith(_BUILDERS):
            yield _EXTENSION if _builds_cuda(name, node) else None
        elif _is_import(node):
            yield self._package(string(node.args[0]) or "")
        elif last_name(function) == "which":
            self._spoken_for.update(node.args)
        elif isinstance(function, ast.Attribute) and method == "startswith":
            self._spoken_for.update(filter(string, node.args))
            yield self._devices.compared(function.value, node.args, scope)
        elif method in ("double", "cdouble") and not name and not arguments:
            yield self._float64()
        elif method == "get_device" and not name and not arguments and self._vendor.type == "cpu":
            yield Advice(DIFFERS, "Tensor.get_device", "is -1 on the CPU, which is not a device", "x.device")

        given = [argument for argument in arguments if self._names_cuda(argument, scope)]
        is_given_cuda = bool(given) or any(keyword.arg in _CARD_KEYWORDS for keyword in node.keywords)
        if method and name.partition(".")[0] not in self._known.packages:
            name, is_given_cuda = f"torch.Tensor.{method}", is_given_cuda or method in ("pin_memory", "record_stream")
            yield self._known.advise(name) if method == "cuda" and not is_given_cuda else None
        if is_given_cuda and name != _CAPABILITY and (advice := self._known.advise(name, is_given_cuda)):
            self._spoken_for.update(filter(string, given), _chain(function))
            yield advice

    def _on_Attribute(self, node: ast.Attribute, scope: Scope) -> Iterator[Advice | None]:
        if name := self._meaning(node, scope):
            self._spoken_for.update(_chain(node))
            yield self._named(name)
        elif node.attr == "is_cuda" and isinstance(node.ctx, ast.Load):
            reason = "stays False on the CPU, so the code takes its CPU path and an assertion on it fails"
            on_host = Advice(DIFFERS, "torch.Tensor.is_cuda", reason, "x.device.type == accel_shim.device().type")
            yield on_host if self._vendor.type == "cpu" else self._known.advise("torch.Tensor.is_cuda")
        elif node.attr in ("major", "minor"):
            calls = (home.meaning(value.func) for value, home in scope.values(node.value) if type(value) is ast.Call)
            yield self._capability() if "torch.cuda.get_device_properties" in calls else None

    def _on_Name(self, node: ast.Name, scope: Scope) -> Iterator[Advice | None]:
        if isinstance(node.ctx, ast.Load) and (name := self._meaning(node, scope)):
            yield self._named(name)

    def _on_Constant(self, node: ast.Constant, scope: Scope) -> Iterator[Advice | None]:
        if not isinstance(text := node.value, str):
            return
        if CUDA_DEVICE.fullmatch(text):
            yield _DEVICE_NAME
        elif _NCCL.fullmatch(text):
            backend = self._vendor.backend or "gloo"
            yield Advice(ROUTED, '"nccl"', f"becomes {backend}", "accel_shim.collective_backend()", "routed")
        elif text.startswith("torch.cuda.") and text.endswith("Tensor"):
            yield self._named(text)
        else:
            yield _BY_STRING.get(text) or nvidia.program(text.strip())

    def _meaning(self, node: ast.expr, scope: Scope) -> str | None:
        if name := scope.meaning(node):
            return name
        if isinstance(node, ast.Name) and scope.starred and not scope.binding(node):
            guesses = (f"{module}.{node.id}" for module in scope.starred)
            return next((guess for guess in guesses if self._known.find(guess)), None)
        return None

    def _named(self, name: str) -> Advice | None:
        if name.partition(".")[0] not in self._known.packages:
            return nvidia.package(name, self._vendor.type) if name.startswith("numba.cuda.") else None
        if fact := next((fact for fact in _NEVER_FAKED if f"{name}.".startswith(f"{fact}.")), None):
            reason = f"is {_NEVER_FAKED[fact]} here: the shim never fakes it"
            return Advice(DIFFERS, fact, reason, "a test for the feature itself, or one that allows for its absence")
        if name == _CAPABILITY:
            return self._capability()
        if name in _FLOAT64 and (narrowed := self._float64()):
            return narrowed
        if name.startswith(("torch.cuda.", "torch._C._cuda")) and not (
            self._known.find(name) or records.is_module(name)
        ):
            reason = "is private, or unknown to this torch: the shim leaves it as it is"
            return Advice(DIFFERS, name, reason, "a public name, if this one fails")
        return self._known.advise(name)

    def _names_cuda(self, node: ast.expr, scope: Scope) -> bool:
        return Origin.CUDA in self._devices.origin(node, scope) or bool(_NCCL.fullmatch(string(node) or ""))

    def _capability(self) -> Advice | None:
        advice = self._known.advise(_CAPABILITY)
        return advice and replace(advice, level=DIFFERS, subject="compute capability", reason=f"is {advice.reason}")

    def _float64(self) -> Advice | None:
        if self._vendor.float64:
            return None
        where = self._vendor.type if self._vendor.float64 is False else "a card that lacks it"
        return Advice(DIFFERS, "float64", f"becomes float32 on {where}", "float32, or keep that tensor on the CPU")

    def _bare_integer(self, argument: ast.expr, scope: Scope) -> Advice | None:
        if self._vendor.type != "cpu" or self._names_cuda(argument, scope) or not is_card_number(argument, scope):
            return None
        reason = "raises on a machine with no accelerator, and cannot be patched"
        return Advice(DIFFERS, "torch.device(0)", reason, 'torch.device("cuda", 0), which is routed')


def _is_own(package: str, folder: Path) -> bool:
    """Whether the scanned project has a module of this name: a cuda.py, say, or it is flash-attn itself."""
    if package in ("triton", "cutlass"):  # projects name the folder of their kernels after these
        return False
    roots = [root for root in (folder, *folder.absolute().parents) if not is_file(root / "__init__.py")]
    is_beside = folder in roots and is_file(folder / f"{package}.py")
    return is_beside or any(is_file(root / package / "__init__.py") for root in roots)


def _is_import(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return last_name(node.func) in ("import_module", "__import__") and bool(node.args)
    return isinstance(node, (ast.Import, ast.ImportFrom))


def _builds_cuda(name: str, call: ast.Call) -> bool:
    if name.endswith(".CUDAExtension") or any(keyword.arg == "cuda_sources" for keyword in call.keywords):
        return True
    return any((string(part) or "").endswith(".cu") for part in ast.walk(call))


def _chain(node: ast.expr) -> Iterator[ast.expr]:
    """`a.b.c`, `a.b` and `a`; or only the last link, where the chain starts with something that has its own rules."""
    yield node
    while isinstance(node, ast.Attribute) and isinstance(node.value, (ast.Attribute, ast.Name)):
        yield (node := node.value)


def _line(node: ast.AST) -> int:
    """In a chain of methods over several lines, the line of the method."""
    named = node.func if isinstance(node, ast.Call) else node
    return (named.end_lineno if isinstance(named, ast.Attribute) else None) or getattr(node, "lineno", 1)
