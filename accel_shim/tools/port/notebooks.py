"""A notebook as one module. Only the lines that change are written anew: the rest of the JSON stays byte for byte."""

from __future__ import annotations

import ast
import json
import re
import warnings
from dataclasses import dataclass, field
from typing import Any

from ..scan.sources import TOO_DEEP, Unreadable, with_plain_newlines
from .code import Edit, applied, lines_of

_RUNS_PYTHON = re.compile(r"\s*%%(?:time|capture|prun)\b")
_TIMED = re.compile(r"([ \t]*)(%time(?:it)? +)(?=[^-\s])")
_MAGIC = re.compile(r"([ \t]*)(?:(?:[\w, ]+= *)?[!%]|\?|[\w.]+\?\??\s*$|(?:pip|conda|cd|ls) )")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


@dataclass
class Cell:
    number: int  # among all the cells, from 1
    source: str
    start: int = 0  # in the module
    python: str | None = None  # the source with its magics masked, so that each character keeps its place
    magics: list[int] = field(default_factory=list)  # the lines that are not Python, from 1


class Notebook:
    def __init__(self, text: str) -> None:
        self._text = text
        try:
            self._document = json.loads(text, strict=False)
            language = self._document.get("metadata", {}).get("language_info", {}).get("name", "python").lower()
            listed = enumerate(self._document["cells"], 1) if language == "python" else ()
            self.cells = [Cell(n, "".join(cell["source"])) for n, cell in listed if cell["cell_type"] == "code"]
        except RecursionError:
            raise Unreadable(TOO_DEEP) from None
        except ValueError as error:
            raise Unreadable(f"not JSON: {error}") from None
        except (AttributeError, KeyError, TypeError):
            raise Unreadable("not a notebook of format 4: open it in Jupyter and save it again") from None
        self.module = ""
        for cell in self.cells:
            cell.start = len(self.module)
            _mask(cell)
            self.module += f"{cell.python or ''}\n\n\n"

    def cell_at(self, offset: int) -> Cell:
        return next(cell for cell in reversed(self.cells) if cell.start <= offset)

    def with_edits(self, edits: list[Edit]) -> str:
        """The notebook's text."""
        changed = {}
        for cell in self.cells:
            if own := [edit for edit in edits if self.cell_at(edit.start) is cell]:
                changed[cell.number] = applied(cell.source, own, cell.start)
        parts, reached = [], 0
        for number, (start, end) in enumerate(_source_spans(self._text), 1):
            if number in changed:
                parts += [self._text[reached:start], _encoded(changed[number], self._text[start:end], self._text)]
                reached = end
        return "".join([*parts, self._text[reached:]])


def _mask(cell: Cell) -> None:
    """Python's own errors tell a magic from a line that only begins with % or ! inside brackets or a string."""
    lines = lines_of(cell.source)
    if cell.source.lstrip().startswith("%%") and not _RUNS_PYTHON.match(cell.source):
        cell.magics = list(range(1, len(lines) + 1))
        return
    while (number := _first_error("".join(lines))) is not None:
        line = lines[number - 1] if 0 < number <= len(lines) else ""
        if timed := _TIMED.match(line):
            lines[number - 1] = timed[1] + "0;".ljust(len(timed[2])) + line[timed.end() :]
        elif magic := _MAGIC.match(line):
            for index in range(number - 1, len(lines)):
                body = lines[index].rstrip("\r\n")
                masked = f"{magic[1]}0" if index == number - 1 else ""
                lines[index] = masked.ljust(len(body)) + lines[index][len(body) :]
                cell.magics.append(index + 1)
                if not body.endswith("\\"):
                    break
        else:
            cell.magics = list(range(1, len(lines) + 1))
            return
    cell.python = "".join(lines)


def _first_error(python: str) -> int | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(with_plain_newlines(python))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return getattr(error, "lineno", None) or 0
    return None


def _members(text: str, opening: int) -> list[tuple[Any, int, int]]:
    """Of the JSON object or array that opens there: each key (None in an array), and where its value lies."""
    decode, skip = json.JSONDecoder(strict=False).raw_decode, re.compile(r"[\s,:]*").match
    members, place = [], skip(text, opening + 1).end()  # type: ignore[union-attr]
    while text[place] not in "]}":
        key = None
        if text[opening] == "{":
            key, place = decode(text, place)
            place = skip(text, place).end()  # type: ignore[union-attr]
        end = decode(text, place)[1]
        members.append((key, place, end))
        place = skip(text, end).end()  # type: ignore[union-attr]
    return members


def _source_spans(text: str) -> list[tuple[int, int]]:
    def span(opening: int, wanted: str) -> tuple[int, int]:
        return {key: (start, end) for key, start, end in _members(text, opening)}.get(wanted, (0, 0))

    return [span(start, "source") for _, start, _ in _members(text, span(text.index("{"), "cells")[0])]


def _encoded(source: str, old: str, notebook: str) -> str:
    """As the old source was written: one string or a list of lines, with the same layout and escapes."""
    escapes = notebook.isascii()
    if not old.startswith("["):
        return json.dumps(source, ensure_ascii=escapes)
    known = {json.loads(literal, strict=False): literal for literal in _STRING.findall(old)}
    opening, *between, closing = _STRING.split(old)
    separator = between[0] if between else "," + (opening[1:] or " ")
    literals = [known.get(line) or json.dumps(line, ensure_ascii=escapes) for line in lines_of(source)]
    return opening + separator.join(literals) + closing
