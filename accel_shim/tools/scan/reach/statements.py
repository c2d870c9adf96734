"""Statements, in the order in which they would run."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from ..findings import Finding, Reached
from ..scopes import last_name
from ..tree import catches, exception_names
from .branches import Branch, End, Frame, Met
from .expressions import Expressions
from .values import Arguments, Class, Const, Function, Names, Partial, Value, loosened, missing, truth

_REGISTERS = re.compile(r"regist|command|route|^(get|post)$", re.IGNORECASE)  # decorators that make others call it
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Statements(Expressions):
    registered: list[tuple[str, Value]]

    def walk_body(self, function: Function) -> None:
        if isinstance(function.node, ast.Lambda):
            self.frame.returned.append(self.value(function.node.body))
        else:
            self.block(function.node.body)

    def block(self, body: Sequence[ast.stmt]) -> None:
        frame = self.frame
        for position, node in enumerate(body):
            frame.line = node.lineno
            if isinstance(node, ast.If) and not node.orelse and isinstance(node.body[-1], ast.Return):
                return self._If(node, rest=body[position + 1 :])
            getattr(self, f"_{type(node).__name__}", self._parts)(node)
            if frame.catches and (failure := _first_failure(self.met, frame.catches)):
                return self._skip(body[position + 1 :], failure.finding)
            if frame.end:
                break
        return None

    def _skip(self, body: Sequence[ast.stmt], cause: Finding) -> None:
        """What these would have bound is unbound, or keeps its value, because of `cause`."""
        for name in _bound_in(body):
            value = self.frame.names.values.get(name, missing(cause))
            if isinstance(value, Const) and not value.value:
                self.bind(name, replace(value, cause=cause))

    def _If(self, node: ast.If, rest: Sequence[ast.stmt] = ()) -> None:
        known = truth(self.value(node.test))
        self.decide(node.test, known, partial(self.block, node.body), partial(self.block, node.orelse or rest))
        if known and known.cause and not self.frame.function:
            self._skip(node.orelse if known.value else node.body, known.cause)

    def _Match(self, node: ast.Match) -> None:
        subject = self.value(node.subject)
        branches = [
            Branch(partial(lambda case: f"case {ast.unparse(case.pattern)}", case), partial(self.block, case.body))
            for case in node.cases
        ]
        if isinstance(subject, Const):
            for position, case in enumerate(node.cases):
                if not case.guard and _matches(case.pattern, subject.value):
                    taken = replace(branches.pop(position), cause=subject.cause)
                    self.either([taken, *([] if subject.is_firm else branches)], first_is_default=True)
                    return
        has_default = _matches(node.cases[-1].pattern, object())
        self.either([*branches, *([] if has_default else [Branch(str, lambda: None)])])

    def _Assert(self, node: ast.Assert) -> None:
        known = truth(self.value(node.test))
        self.frame.line = node.lineno
        if known and not known.value and (cause := known.cause or self.frame.cause):
            self.fail(cause, "AssertionError")

    def _Raise(self, node: ast.Raise) -> None:
        error = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
        self.value(node.exc)
        self.frame.line = node.lineno
        name = last_name(error) if error else ""
        self.raise_(name if name[:1].isupper() else self.frame.handled or "Exception")

    def _Return(self, node: ast.Return) -> None:
        value = self.value(node.value) if node.value else Const(None)
        self.frame.returned.append(value)
        self.frame.end = End.RETURN

    def _Break(self, node: ast.Break | ast.Continue) -> None:
        self.frame.end = End.GIVE_UP

    _Continue = _Break

    def _For(self, node: ast.For | ast.AsyncFor | ast.While) -> None:
        """The body is walked once, for all the rounds."""
        names = self.frame.names.values
        names.update({name: None for name in _bound_in(node.body) if _is_plain(names.get(name))})
        if not isinstance(node, ast.While):
            self.assign(node.target, self.item(self.value(node.iter), None))
        elif truth(self.value(node.test)) == Const(False):
            return
        self.block(node.body)
        if self.frame.end is End.GIVE_UP:
            self.frame.end = None
        names = self.frame.names.values
        names.update({name: loosened(names[name]) for name in _bound_in(node.body) if name in names})
        if node.orelse:
            self.perhaps("the loop ends without a break", partial(self.block, node.orelse))

    _AsyncFor = _While = _For

    def _With(self, node: ast.With | ast.AsyncWith) -> None:
        suppressed: list[ast.ExceptHandler] = []
        for item in node.items:
            value = self.value(item.context_expr)
            if item.optional_vars:
                self.assign(item.optional_vars, None if isinstance(value, Const) else value)
            if isinstance(call := item.context_expr, ast.Call) and last_name(call.func) == "suppress":
                suppressed += [ast.ExceptHandler(kind, None, []) for kind in call.args]
        self._Try(ast.Try(node.body, suppressed, [], [])) if suppressed else self.block(node.body)

    _AsyncWith = _With

    def _Try(self, node: ast.Try) -> None:
        frame, outer = self.frame, self.frame.catches
        kinds = [frozenset(exception_names([handler.type])) for handler in node.handlers]
        frame.catches = outer.union(*kinds)
        returned, doubt, frame.doubt = len(frame.returned), frame.doubt, ""
        with self.apart() as met:
            self.block(node.body)
        frame.catches, frame.doubt = outer, doubt or frame.doubt

        failure = _first_failure(met, frozenset().union(*kinds))
        caught: dict[int, Reached] = {}  # by handler
        for reached in met.values():
            position = next((n for n, names in enumerate(kinds) if catches(names, reached.error)), None)
            if position is not None and (reached is failure or position not in caught):
                caught[position] = reached
            self.note(reached if position is None else replace(reached, error=None))
            if reached is failure:  # the walk went on past it, but the program does not
                break

        branches = [self._handler(handler, caught.get(position)) for position, handler in enumerate(node.handlers)]
        if failure:
            frame.end = None
            del frame.returned[returned:]
            self._skip(node.orelse, failure.finding)
            self.take(next(branches[position] for position in caught if caught[position] is failure))
        else:
            end, frame.end = frame.end, None
            self.either([Branch(str, partial(self._after_try, end, node.orelse)), *branches], first_is_default=True)
        end, frame.end = frame.end, None
        self.block(node.finalbody)
        frame.end = frame.end or end

    _TryStar = _Try

    def _after_try(self, end: End | None, orelse: list[ast.stmt]) -> None:
        self.frame.end = end
        self.block([] if end else orelse)

    def _handler(self, handler: ast.ExceptHandler, caught: Reached | None) -> Branch:
        def walk() -> None:
            outer, self.frame.handled = self.frame.handled, (caught and caught.error) or "Exception"
            self.block(handler.body)
            self.frame.handled = outer

        when = caught.when if caught else f"the code before it raises {' or '.join(exception_names([handler.type]))}"
        return Branch(lambda: when, walk, caught.finding if caught else None)

    def _Assign(self, node: ast.Assign) -> None:
        value = self.value(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        self.assign(node.target, self.value(node.value))

    def _AugAssign(self, node: ast.AugAssign) -> None:
        self.call_outside("", Arguments((self.value(node.value),)))  # as in `layers += [Block()]`
        self.assign(node.target, None)

    def _Global(self, node: ast.Global | ast.Nonlocal) -> None:
        for name in node.names:
            nearest = self.frame.names.find(name) if isinstance(node, ast.Nonlocal) else None
            self.frame.shared[name] = nearest or self.frame.module.names

    _Nonlocal = _Global

    def _FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        function = self.define(node)
        function.decorators = _decorators(node)
        if "setter" not in function.decorators:
            self._decorate(node, function)

    _AsyncFunctionDef = _FunctionDef

    def _ClassDef(self, node: ast.ClassDef) -> None:
        bases = [self.value(base) for base in node.bases]
        for base in bases:
            self.use(base)
        outer = self.frame.names
        kind = Class(Names(outer), [base for base in bases if isinstance(base, Class)])
        with self.inside(Frame(self.frame.module, self.frame.cell, kind.names, doubt=self.frame.doubt)):
            self.block(node.body)
        for member in kind.names.values.values():
            if isinstance(member, Function) and member.outer is kind.names:
                member.outer, member.owner = outer, kind
        self._decorate(node, kind)

    def _decorate(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, defined: Value) -> None:
        """A decorator is taken to leave what it decorates callable, with the same arguments."""
        for decorator, name in zip(node.decorator_list, _decorators(node), strict=True):
            self.frame.line = decorator.lineno
            self.use(value := self.value(decorator))
            if _REGISTERS.search(name):
                self.registered.append((node.name, defined))
                if isinstance(value, (Function, Partial)):  # the project's own registry, which is filled here
                    self.call(Arguments((defined,)), value)
        self.bind(node.name, defined)


def _first_failure(met: Met, kinds: frozenset[str]) -> Reached | None:
    return next((each for each in met.values() if each.is_fatal and catches(kinds, each.error)), None)


def _is_plain(value: Value) -> bool:
    return isinstance(value, Const) and not value.cause


def _decorators(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> tuple[str, ...]:
    return tuple(last_name(each.func if isinstance(each, ast.Call) else each) for each in node.decorator_list)


def _matches(pattern: ast.pattern, value: object) -> bool:
    match pattern:
        case ast.MatchValue(ast.Constant(constant)) | ast.MatchSingleton(constant):
            return constant == value
        case ast.MatchOr(patterns):
            return any(_matches(each, value) for each in patterns)
    return isinstance(pattern, ast.MatchAs) and pattern.pattern is None


def _bound_in(body: Iterable[ast.AST]) -> Iterator[str]:
    for node in body:
        if isinstance(node, _DEFINITIONS):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif not isinstance(node, ast.expr) or isinstance(node, (ast.Tuple, ast.List)):
            yield from _bound_in(ast.iter_child_nodes(node))
