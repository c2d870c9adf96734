"""A syntax tree as a flat list of the nodes that can run, each with its scope and whether its failure is expected."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterable, Iterator
from enum import Flag, auto

from .scopes import Scope, last_name, string
from .sources import MOST_DEPTH, TOO_DEEP, Unreadable


class Guard(Flag):
    NONE = 0
    IMPORTS = auto()
    CALLS = auto()
    BOTH = IMPORTS | CALLS


Placed = tuple[ast.AST, Scope, Guard]

_ASKS_IF_PRESENT = re.compile("avail|installed|find_spec|^which$|^_?ha(s|ve)_", re.IGNORECASE)
_NEVER_RUN = {"annotation", "returns", "ctx", "op", "ops"}
_NEW_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def flatten(tree: ast.Module, top: Scope) -> list[Placed]:
    """In the order of the source, parents first. The scopes learn their names on the way."""
    placed: list[Placed] = []
    pending: list[tuple[ast.AST, Scope, Guard, int]] = [(tree, top, Guard.NONE, 0)]
    while pending:
        node, scope, guard, depth = pending.pop()
        if depth > MOST_DEPTH:
            raise Unreadable(TOO_DEEP)
        if isinstance(node, ast.Expr) and string(node.value) is not None:  # a docstring
            continue
        placed.append((node, scope, guard))
        scope.learn(node)
        if isinstance(node, _NEW_SCOPES):
            scope = Scope(scope)
        for name in reversed(node._fields):
            children = getattr(node, name, None)
            if not children or name in _NEVER_RUN:
                continue
            inner = _guard_of_body(node, scope, guard) if name == "body" else guard
            if inner is not None:
                for child in reversed(children) if isinstance(children, list) else (children,):
                    if isinstance(child, ast.AST):
                        # To the parser, each `elif` is one level deeper. To people it is not.
                        pending.append((child, scope, inner, depth + (name != "orelse")))
    return placed


def _guard_of_body(node: ast.AST, scope: Scope, outer: Guard) -> Guard | None:
    """None if the body never runs here."""
    if isinstance(node, ast.If):
        if last_name(node.test) == "TYPE_CHECKING" or _asks_for_real_cuda(node.test, scope):
            return None
        return Guard.BOTH if _asks_if_present(node.test, scope) else outer
    if isinstance(node, ast.Try):
        return outer | _catching(handler.type for handler in node.handlers if not _gives_up(handler))
    if isinstance(node, ast.With):
        calls = (item.context_expr for item in node.items if isinstance(item.context_expr, ast.Call))
        return outer | _catching(kind for call in calls if last_name(call.func) == "suppress" for kind in call.args)
    return outer


def _asks_for_real_cuda(test: ast.expr, scope: Scope) -> bool:
    """`accel_shim.device().type == "cuda"`, the guard that the shim's errors advise."""
    match test:
        case ast.Compare(ast.Attribute(ast.Call(function), "type"), [ast.Eq()], [ast.Constant("cuda")]):
            return scope.meaning(function) == "accel_shim.device"
    return False


def _asks_if_present(test: ast.expr, scope: Scope) -> bool:
    """As `is_apex_available()` does. Not `torch.cuda.is_available()`, to which the shim says yes."""
    for part in _conjuncts(test):
        asked = part.left if isinstance(part, ast.Compare) and isinstance(part.ops[0], ast.IsNot) else part
        asked = asked.func if isinstance(asked, ast.Call) else asked
        name = scope.meaning(asked) or last_name(asked)
        if name == "torch.version.cuda":
            return True
        if _ASKS_IF_PRESENT.search(last_name(asked)) and not re.search("cuda|gpu|nccl", name, re.IGNORECASE):
            return True
    return False


def _conjuncts(test: ast.expr) -> list[ast.expr]:
    return test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]


def _gives_up(handler: ast.ExceptHandler) -> bool:
    last = handler.body[-1]
    exits = isinstance(last, ast.Expr) and isinstance(last.value, ast.Call) and last_name(last.value.func) == "exit"
    return exits or isinstance(last, ast.Raise)


def _catching(kinds: Iterable[ast.expr | None]) -> Guard:
    names = frozenset(exception_names(kinds))
    calls = any(catches(names, error) for error in ("NotImplementedError", "FileNotFoundError"))
    return Guard(Guard.IMPORTS.value * catches(names, "ModuleNotFoundError") + Guard.CALLS.value * calls)


def catches(names: frozenset[str], error: str | None) -> bool:
    """Whether an except clause with these names catches an error of that name."""
    if error is None:
        return False
    kind = getattr(builtins, error, None)
    ancestors = (kind if isinstance(kind, type) else Exception).__mro__
    return not names.isdisjoint([error, *(ancestor.__name__ for ancestor in ancestors)])


def exception_names(kinds: Iterable[ast.expr | None]) -> Iterator[str]:
    for kind in kinds:
        if kind is None:
            yield "BaseException"
        else:
            yield from map(last_name, kind.elts if isinstance(kind, ast.Tuple) else [kind])
