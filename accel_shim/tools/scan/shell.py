"""Shell scripts, and a notebook's `!` lines: NVIDIA's programs, what is installed, and the Python that is started."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from . import installs, nvidia
from .findings import Advice

_COMMENT = re.compile(r"(?:^|\s)#.*")
_WORD = re.compile(r"""&&|\|\||[;|&]|(?:"[^"]*"|'[^']*'|[^\s;|&"'])+""")
_SEPARATORS = ("&&", "||", ";", "|", "&")
_INSTALLER = re.compile(r"pip[\d.]*|conda|mamba|micromamba|uv|poetry|pdm|pixi")
_LAUNCHER = re.compile(
    r"(\S*/)?(python[\d.]*|torchrun|accelerate|deepspeed|accel-shim|run|\$\{?PYTHON\w*\}?|\./\S+\.py)"
)
_STARTS_ANOTHER = ("torch.distributed.", "accelerate.", "accel_shim", "pdb", "cProfile")

Word = tuple[int, str]  # with its line


@dataclass(frozen=True)
class Launch:
    line: int
    program: str  # a file, or a module
    flags: tuple[tuple[str, str | None], ...]  # each with its value, where that is plain text


def findings(script: str) -> Iterator[tuple[int, Advice]]:
    for number, line in enumerate(script.split("\n"), 1):
        if advice := nvidia.program(line := _COMMENT.sub("", line).strip()):
            yield number, advice.guarded() if "||" in line or line.startswith("if ") else advice
    yield from installed(script)


def installed(script: str) -> Iterator[tuple[int, Advice]]:
    for command in _commands(script):
        verb = next((n for n, (_, word) in enumerate(command) if word in ("install", "add", "create")), 0)
        if any(_INSTALLER.fullmatch(word.rpartition("/")[2]) for _, word in command[:verb]):
            yield from ((line, advice) for line, word in command[verb:] if (advice := installs.requirement(word)))


def launches(script: str) -> Iterator[Launch]:
    for command in _commands(script):
        words = [word for _, word in command]
        start = next((n for n, word in enumerate(words) if _LAUNCHER.fullmatch(word)), len(words))
        for n in range(start, len(words) if words[0] != "echo" else 0):
            if words[n].endswith(".py") or (words[n - 1] == "-m" and not words[n].startswith(_STARTS_ANOTHER)):
                yield Launch(command[n][0], words[n], tuple(_flags(words[n + 1 :])))
                break


def _flags(words: list[str]) -> Iterator[tuple[str, str | None]]:
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.startswith("-"):
            flag, _, value = word.partition("=")
            value = value or ("" if following.startswith("-") else following)
            yield flag, value if value and "$" not in value else None


def _commands(script: str) -> Iterator[list[Word]]:
    command: list[Word] = []
    for number, line in enumerate(script.split("\n"), 1):
        line = _COMMENT.sub("", line).rstrip()
        for word in [*_WORD.findall(line.removesuffix("\\")), *([] if line.endswith("\\") else [";"])]:
            if word not in _SEPARATORS:
                command.append((number, word.replace('"', "").replace("'", "")))
            elif command:
                yield command
                command = []
    if command:
        yield command
