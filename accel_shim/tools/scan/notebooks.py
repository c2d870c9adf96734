"""A notebook's code cells, with IPython's magics taken apart into Python and shell. Lines keep their numbers."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path

from . import sources
from .files import Kind, kind_of
from .sources import Unreadable

_TIMERS = "time|timeit|prun|capture|debug"
_CELL_MAGICS = {
    **dict.fromkeys((*_TIMERS.split("|"), "python", "python3"), Kind.PYTHON),
    **dict.fromkeys(("bash", "sh", "shell", "script", "system"), Kind.SHELL),
    **dict.fromkeys(("cu", "cuda"), Kind.KERNEL),
}
_TIMED = re.compile(rf"([ \t]*)%(?:{_TIMERS})(?:[ \t]+-[nrp][ \t]*\d+|[ \t]+-\w+)*[ \t]+(\S.*)")
_ESCAPED = re.compile(r"([ \t]*)((?:\w[\w, ]{0,80}=[ \t]*)?)(?:!!?(?!=)|%(?=[a-zA-Z]))(.*)")
_HELP = re.compile(r"([ \t]*)(?:\?\??[\w.*]+|[\w.*]+\?\??)[ \t]*")
_AUTOMAGIC = re.compile(r"([ \t]*)()((?:pip|conda|cd|ls) [\w./~-].*)")


def code_cells(path: Path) -> Iterator[tuple[int, str]]:
    """Each with its place among all the cells, from 1."""
    try:
        notebook = json.loads(sources.read(path, sources.MOST_NOTEBOOK), strict=False)
        if notebook.get("metadata", {}).get("language_info", {}).get("name", "python").lower() != "python":
            return
        cells = [(n, "".join(c["source"])) for n, c in enumerate(notebook["cells"], 1) if c["cell_type"] == "code"]
    except RecursionError:
        raise Unreadable(sources.TOO_DEEP) from None
    except ValueError as error:
        raise Unreadable(f"not JSON: {error}") from None
    except (AttributeError, KeyError, TypeError):
        raise Unreadable("not a notebook of format 4: open it in Jupyter and save it again") from None
    if sum(len(code) for _, code in cells) > sources.MOST_CODE:
        raise Unreadable(f"its code is larger than the limit of {sources.MOST_CODE // sources.MIB} MiB")
    yield from ((number, sources.with_plain_newlines(code)) for number, code in cells)


def without_cell_magic(code: str) -> tuple[Kind | None, str]:
    """What language the cell is in, and its text with the `%%` line blank."""
    magic = re.match(r"(\s*)%%(\w+)(.*)", code)
    if not magic:
        return Kind.PYTHON, code
    body = "\n" * magic[1].count("\n") + code[magic.end() :]
    if magic[2] in ("writefile", "file"):
        name = Path(magic[3].strip(" \"'"))
        return kind_of(name) if name.suffix not in ("", ".ipynb") else None, body
    return _CELL_MAGICS.get(magic[2]), body


def without_line_magics(code: str) -> tuple[str, str]:
    """The Python in a cell, and its shell commands."""
    python, shell, is_continued = [], [], False
    for line in code.split("\n"):
        command = ""
        if is_continued:
            line, command = "", line
        elif timed := _TIMED.fullmatch(line):
            line = timed[1] + timed[2]
        elif escaped := _ESCAPED.fullmatch(line) or _AUTOMAGIC.fullmatch(line):
            line, command = f"{escaped[1]}{escaped[2]}None", escaped[3]
        elif asked := _HELP.fullmatch(line):
            line = f"{asked[1]}pass"
        is_continued = command.endswith("\\")
        python.append(line)
        shell.append(command)
    return "\n".join(python), "\n".join(shell)
