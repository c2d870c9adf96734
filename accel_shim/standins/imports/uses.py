"""How one file uses one package, read from its source."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_CATCHES = re.compile("suppress|raises", re.IGNORECASE)
_CHECKS_FIRST = re.compile("hasattr|version|TYPE_CHECKING", re.IGNORECASE)


class Uses:
    def __init__(self, file: str, tree: ast.Module, package: str) -> None:
        self.file = file
        self._parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        self._imports: list[tuple[ast.stmt, str]] = []
        self._aliases: dict[str, str] = {}  # each name that an import binds, and its full name
        self._probes = [
            node
            for node in self._parents
            if isinstance(node, ast.Call) and node.args and getattr(node.args[0], "value", None) == package
        ]
        for node in self._parents:
            if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
                self._add_import(node, package)
        self._mentions = [
            node
            for node in self._parents
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in self._aliases
        ]
        self._flags = self._find_flags()

    def is_required(self) -> bool:
        return any(isinstance(self._parents[node], ast.Module) for node, _ in self._imports)

    def is_optional(self) -> bool:
        """Whether the file first finds out if the package is there."""
        return not self.is_required() and bool(self._probes or any(self._guard(node) for node, _ in self._imports))

    def has_fallback(self) -> bool:
        """Whether it branches on what it found, and never gives up for want of the package."""
        if any(isinstance(node, ast.Assert) and self._tests_flag(node.test) for node in self._parents):
            return False
        branches = [n for n in self._parents if isinstance(n, (ast.If, ast.IfExp)) and self._tests_flag(n.test)]
        blocks = [block for node in branches if isinstance(node, ast.If) for block in (node.body, node.orelse)]
        blocks += [h.body for node, _ in self._imports for h in getattr(self._guard(node), "handlers", ())]
        if any(isinstance(statement, ast.Raise) for block in blocks for statement in block):
            return False
        return bool(branches) or any(isinstance(n, ast.BoolOp) and self._tests_flag(n) for n in self._parents)

    def unguarded(self) -> Iterator[tuple[Any, str]]:
        """The imports and attributes whose failure nothing would catch, each with its full name."""
        for node, name in [*self._imports, *map(self._full_name, self._mentions)]:
            tests = (outer.test for outer, _ in self._around(node) if isinstance(outer, (ast.If, ast.IfExp)))
            if not self._guard(node) and not any(_CHECKS_FIRST.search(ast.unparse(test)) for test in tests):
                yield node, name

    def scopes_of_calls(self) -> Iterator[list[Any]]:
        """For each call of the package, the nodes of the branch or function that exists to make it."""
        for callee, _ in map(self._full_name, self._mentions):
            call = self._parents[callee]
            if isinstance(call, ast.Call) and call.func is callee:
                yield [node for root in self._scope(call) for node in ast.walk(root)]

    def _scope(self, call: ast.Call) -> list[Any]:
        for outer, inner in self._around(call):
            if isinstance(outer, ast.If) and self._tests_flag(outer.test):
                return outer.body if inner in outer.body else outer.orelse
            if isinstance(outer, _FUNCTIONS):
                return [outer]
        return [call]

    def _add_import(self, node: ast.Import | ast.ImportFrom, package: str) -> None:
        for alias in node.names:
            name = alias.name if isinstance(node, ast.Import) else f"{node.module}.{alias.name}"
            if name.partition(".")[0] == package:
                self._imports.append((node, name))
                if isinstance(node, ast.Import) and not alias.asname:
                    self._aliases[package] = package
                else:
                    self._aliases[alias.asname or alias.name] = name

    def _find_flags(self) -> set[str]:
        """The names that tell whether the package was found."""
        statements = [guard for node, _ in self._imports if (guard := self._guard(node))]
        statements += [outer for node in self._probes for outer, _ in self._around(node) if type(outer) is ast.Assign]
        names = [node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Name)]
        return {node.id for node in names if isinstance(node.ctx, ast.Store)}

    def _tests_flag(self, test: ast.expr) -> bool:
        return any(getattr(node, "id", None) in self._flags or node in self._probes for node in ast.walk(test))

    def _full_name(self, mention: ast.Name) -> tuple[Any, str]:
        node: ast.AST = mention
        name = self._aliases[mention.id]
        while isinstance(outer := self._parents[node], ast.Attribute) and isinstance(outer.ctx, ast.Load):
            node, name = outer, f"{name}.{outer.attr}"
        return node, name

    def _guard(self, node: ast.AST) -> ast.AST | None:
        for outer, inner in self._around(node):
            if isinstance(outer, ast.Try) and outer.handlers and inner in [*outer.body, *outer.handlers]:
                return outer
            if isinstance(outer, ast.With) and _CATCHES.search(ast.unparse(outer.items[0])):
                return outer
        return None

    def _around(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Each node that encloses this one, with its child that does."""
        while outer := self._parents.get(node):
            yield outer, node
            node = outer
