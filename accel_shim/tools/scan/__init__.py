"""Will this code run on the target? Reads it as text, and never imports or runs it. Import torch before this."""

from __future__ import annotations

import os
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ...errors import SettingError
from ...targets.vendor import Vendor
from . import files, notebooks, nvidia, sources, tree
from .files import Kind
from .findings import Advice, Finding, Result, Unread
from .python import Rules
from .records import Records
from .scopes import Scope
from .sources import Unreadable

_IGNORE = re.compile(r"(#|//) *accel[-_]shim: *ignore\b")
_MOST_SHOWN = 160  # characters of a line


def scan(paths: Sequence[Path], vendor: Vendor, exclude: Sequence[str] = ()) -> Result:
    result, known, seen = Result(vendor.type), Records(vendor), set()

    def on_error(error: OSError) -> None:
        result.unread.append(Unread(error.filename, None, str(error.strerror)))

    for path, kind in _chosen(paths, exclude, on_error):
        if (real := os.path.realpath(path)) in seen:
            continue
        seen.add(real)
        try:
            _File(path, known, result).scan(kind)
            result.files += 1
        except Unreadable as error:
            result.unread.append(Unread(str(path), None, str(error)))
    if not seen:
        raise SettingError("There is no Python file, notebook or shell script to scan there.")
    if vendor.type == "cuda":  # where torch is left untouched, and all of it works
        result.findings.clear()
    return result


def _chosen(paths: Sequence[Path], exclude: Sequence[str], on_error: files.OnError) -> Iterator[tuple[Path, Kind]]:
    for given in paths:
        if given.is_dir():
            yield from ((path, kind) for path in files.under(given, exclude, on_error) if (kind := files.kind_of(path)))
        else:  # whatever its name, since it was asked for
            yield given, files.kind_of(given) or Kind.PYTHON


class _File:
    def __init__(self, path: Path, known: Records, result: Result) -> None:
        self._path, self._result = path, result
        self._rules, self._scope = Rules(known, path.parent), Scope()  # a notebook's cells share their names

    def scan(self, kind: Kind) -> None:
        if kind is Kind.NOTEBOOK:
            for cell, code in notebooks.code_cells(self._path):
                try:
                    self._record(cell, code, self._in_cell(code))
                except Unreadable as error:
                    self._result.unread.append(Unread(str(self._path), cell, str(error)))
        else:
            code = sources.read(self._path)
            self._record(None, code, self._in_code(kind, code))

    def _in_cell(self, cell: str) -> Iterable[tuple[int, Advice]]:
        kind, code = notebooks.without_cell_magic(cell)
        try:
            return self._in_code(kind, code)
        except Unreadable:  # only now, because a line of plain Python may begin with % too
            python, shell = notebooks.without_line_magics(code)
            return [*self._in_code(kind, textwrap.dedent(python)), *nvidia.in_shell(shell)]

    def _in_code(self, kind: Kind | None, code: str) -> Iterable[tuple[int, Advice]]:
        if kind is Kind.PYTHON:
            return self._rules.apply(tree.flatten(sources.parse(code), self._scope))
        if kind is Kind.SHELL:
            return nvidia.in_shell(code)
        if kind is Kind.REQUIREMENTS:
            return nvidia.in_requirements(code)
        return [(1, nvidia.KERNEL)] if kind is Kind.KERNEL else []

    def _record(self, cell: int | None, code: str, found: Iterable[tuple[int, Advice]]) -> None:
        lines = code.split("\n")
        for number, advice in sorted(dict.fromkeys(found), key=lambda finding: finding[0]):
            if not _IGNORE.search(line := lines[number - 1]):
                shown = "" if advice is nvidia.KERNEL else line.strip()[:_MOST_SHOWN]
                self._result.findings.append(Finding(str(self._path), cell, number, shown, advice))
