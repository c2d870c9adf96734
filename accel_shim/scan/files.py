"""Which files to scan: those of the kinds that we read, outside environments and what git ignores."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec


class Kind(Enum):
    PYTHON = auto()
    NOTEBOOK = auto()
    SHELL = auto()
    REQUIREMENTS = auto()
    KERNEL = auto()


_SUFFIXES = {
    **dict.fromkeys((".py", ".pyw"), Kind.PYTHON),
    ".ipynb": Kind.NOTEBOOK,
    **dict.fromkeys((".sh", ".bash", ".slurm", ".sbatch"), Kind.SHELL),
    **dict.fromkeys((".cu", ".ptx"), Kind.KERNEL),
}
_NOT_SOURCE = {".git", ".hg", ".ipynb_checkpoints", "__pycache__", "__MACOSX", "node_modules", "site-packages"}
_MARKS_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}
_MOST_RULE_BYTES = 1 << 20

OnError = Callable[[OSError], None]
Rules = tuple[tuple[str, GitIgnoreSpec], ...]  # each with its folder, innermost first


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (pathlib's raises for a folder that we may not enter)


def kind_of(path: Path) -> Kind | None:
    suffix = path.suffix.lower()
    if suffix == ".txt" and "requirements" in path.name.lower():
        return Kind.REQUIREMENTS
    if suffix or not is_file(path):
        return _SUFFIXES.get(suffix)
    with suppress(OSError), path.open("rb") as file:
        if shebang := re.match(rb"#!.*?\b(python|(ba|z)?sh\b)", file.readline(200)):
            return Kind.PYTHON if shebang[1] == b"python" else Kind.SHELL
    return None


def under(top: Path, exclude: Iterable[str], on_error: OnError) -> Iterator[Path]:
    """The files below a folder, in a fixed order. Links to folders are not followed."""
    excluded = GitIgnoreSpec.from_lines(exclude)
    real = top.resolve()
    tracked = _tracked_though_ignored(real)
    pending = [(top, _key(real), _rules_above(real), False)]
    while pending:
        folder, key, rules, is_ignored = pending.pop()
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            on_error(error)
            continue
        names = {entry.name for entry in entries}
        if folder is not top and names & _MARKS_ENVIRONMENT:
            continue
        if ".git" in names:  # a repository of its own, which the rules around it do not reach
            rules = _read_rules(folder / ".git/info/exclude", key)
        if ".gitignore" in names:
            rules = _read_rules(folder / ".gitignore", key) + rules
        inside = []
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            name = key + entry.name + "/" * is_folder
            if entry.name in _NOT_SOURCE or entry.name.startswith("._"):
                continue
            ignored = is_ignored or _ignores(rules, name)
            if (ignored and name not in tracked) or excluded.match_file(name[len(_key(real)) :]):
                continue
            if is_folder:
                inside.append((folder / entry.name, name, rules, ignored))
            else:
                yield folder / entry.name
        pending += reversed(inside)


def _key(folder: Path) -> str:
    return folder.as_posix().rstrip("/") + "/"


def _ignores(rules: Rules, name: str) -> bool:
    verdicts = (spec.check_file(name[len(folder) :]).include for folder, spec in rules)
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _read_rules(file: Path, folder: str) -> Rules:
    if not is_file(file):
        return ()
    patterns: list[Any] = []
    with suppress(OSError), file.open(encoding="utf-8-sig", errors="surrogateescape") as text:
        for line in text.read(_MOST_RULE_BYTES).split("\n"):
            with suppress(ValueError, re.error):  # git passes over a malformed line too
                patterns += GitIgnoreSpec.from_lines([line]).patterns
    return ((folder, GitIgnoreSpec(patterns)),)


def _rules_above(top: Path) -> Rules:
    """Those of the enclosing repository, unless it ignores this very folder, which the user has asked for."""
    root = next((folder for folder in top.parents if os.path.exists(folder / ".git")), None)  # noqa: PTH110
    if root is None:
        return ()
    rules = _read_rules(root / ".git/info/exclude", _key(root))
    for folder in reversed(top.parents[: top.parents.index(root) + 1]):
        rules = _read_rules(folder / ".gitignore", _key(folder)) + rules
    return () if _ignores(rules, _key(top)) else rules


def _tracked_though_ignored(top: Path) -> set[str]:
    """git never ignores a file that it tracks. With the folders on the way to each."""
    # A repository's configuration may name a program as its fsmonitor, and a scan runs nothing of the repository's.
    command = ["git", "-c", "core.fsmonitor=", "ls-files", "-z", "--cached", "--ignored", "--exclude-standard"]
    try:
        listed = subprocess.run(command, cwd=top, stdin=subprocess.DEVNULL, capture_output=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return set()
    files = [Path(os.fsdecode(name)) for name in listed.split(b"\0") if name]
    return {(top / file).as_posix() for file in files} | {_key(top / up) for file in files for up in file.parents}
