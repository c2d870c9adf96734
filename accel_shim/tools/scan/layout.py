"""Which of a project's files an import means, and which modules it compiles."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from . import nvidia, sources
from .files import Kind, is_file

_MARKS_TOP = (".git", "pyproject.toml", "setup.py")
_DECLARED = re.compile(r"""CUDAExtension\(\s*(?:name\s*=\s*)?["']([\w.]+)["']""")
_NAMED_FOR_CUDA = re.compile(r"\w+_cuda(_\w+)?", re.IGNORECASE)
_NAMED_AS_COMPILED = re.compile(r"_C|_ext|_backend|\w+_(ext|cuda)|cuda_\w+", re.IGNORECASE)
_INIT = "__init__.py"


def top_of(file: Path) -> Path:
    """The folder of the project that a file lies in."""
    parents = [folder for folder in file.absolute().parents if folder != Path.home()][:6]
    marked = (folder for folder in parents if any(os.path.lexists(folder / mark) for mark in _MARKS_TOP))
    top = next(marked, None) or _outside_packages(file.absolute().parent)
    return top if file.is_absolute() else Path(os.path.relpath(top))


def _outside_packages(folder: Path) -> Path:
    return next((each for each in (folder, *folder.parents) if not is_file(each / _INIT)), folder)


class Layout:
    """All its paths are absolute."""

    def __init__(self, tops: Sequence[Path], files: dict[Path, Kind]) -> None:
        self.tops = tops
        self.has_kernels = Kind.KERNEL in files.values()
        self._declared: set[str] = set()
        self.builds_without_cuda = False
        for path in files:
            if path.name.startswith("setup") and path.suffix == ".py":
                with suppress(sources.Unreadable):
                    text = sources.read(path)
                    self._declared.update(_DECLARED.findall(text))
                    self.builds_without_cuda |= bool(re.search(r"= *CppExtension\b", text))
        self._found: dict[tuple[Path, str], Path | None] = {}
        self._roots: dict[Path, list[Path]] = {}

    def roots(self, file: Path) -> list[Path]:
        """Where a script's imports are looked for: beside it, and wherever its project may have been installed from."""
        if (folder := file.parent) not in self._roots:
            outside = _outside_packages(folder)
            above = [each for each in (folder, *folder.parents) if any(map(each.is_relative_to, self.tops))]
            found = [outside, folder, *above, *(each / "src" for each in above)]
            self._roots[folder] = list(dict.fromkeys(found))
        return list(self._roots[folder])

    def resolve(self, dotted: str, level: int, importer: Path, roots: Iterable[Path]) -> list[Path | None]:
        """Each package on the way, then the module: None where there is no source. Empty if not the project's."""
        parts = dotted.split(".") if dotted else []
        if level:
            if level > len(importer.parents):
                return []
            folder = importer.parents[level - 1]
            return self._below(folder / _INIT if is_file(folder / _INIT) else folder, parts)
        if parts[0] in sys.stdlib_module_names or parts[0] in ("torch", "triton", "cutlass"):
            return []  # projects name the folder of their kernels after the last two
        firsts = [
            path for root in roots if (path := self._child(root, parts[0])) and (path != importer or path.name == _INIT)
        ]
        if nvidia.is_known(parts[0]) or self._is_named_compiled(parts[0]):
            # Not the folder of its C++ sources, nor a package's own wrapper of that name.
            firsts = [p for p in firsts if p.suffix == ".py" and not is_file(p.parents[p.name == _INIT] / _INIT)]
        chains = [self._below(first, parts[1:]) for first in sorted(firsts, key=lambda path: path.suffix != ".py")]
        whole = next((chain for chain in chains if chain[-1]), None)
        return whole or next((chain for chain in chains if chain[0] and chain[0].name == _INIT), [])

    def submodule(self, package: Path, name: str) -> Path | None:
        if package.name == _INIT:
            return self._child(package.parent, name)
        return None if package.suffix in (".py", ".ipynb") else self._child(package, name)

    def folders(self, name: str, bases: Iterable[Path]) -> list[Path]:
        """What a program may mean when it adds a folder of this name to sys.path."""
        found = (os.path.normpath(base / name.lstrip("/")) for base in bases)
        return [Path(path) for path in found if os.path.isdir(path)]  # noqa: PTH112 (which never raises)

    def is_compiled(self, module: str, name: str, level: int, importer: Path) -> bool:
        """Whether `from module import name` means a CUDA extension. `name` is empty for `import module`."""
        parts = module.split(".")
        if not any(self._is_named_compiled(part) or _NAMED_AS_COMPILED.fullmatch(part) for part in (*parts, name)):
            return False
        chain = self.resolve(module, level, importer, self.roots(importer))
        if not chain:
            is_named = any(map(self._is_named_compiled, parts)) or (parts[-1] == "_C" and self.has_kernels)
            return is_named and parts[0] != "torch" and not nvidia.is_known(parts[0])
        if (package := chain[-1]) is None:
            name = parts[-1]
        elif not name or self.submodule(package, name) or _may_bind(package, name):
            return False
        return self._is_named_compiled(name) or (self.has_kernels and bool(_NAMED_AS_COMPILED.fullmatch(name)))

    def _is_named_compiled(self, name: str) -> bool:
        return bool(_NAMED_FOR_CUDA.fullmatch(name)) or any(name == each.rpartition(".")[2] for each in self._declared)

    def _below(self, first: Path, parts: list[str]) -> list[Path | None]:
        chain: list[Path | None] = [first]
        for part in parts:
            chain.append(chain[-1] and self.submodule(chain[-1], part))
        return chain

    def _child(self, folder: Path, name: str) -> Path | None:
        if (folder, name) not in self._found:
            found = next(filter(is_file, (folder / name / _INIT, folder / f"{name}.py")), None)
            is_folder = name.isidentifier() and os.path.isdir(folder / name)  # noqa: PTH112 (which never raises)
            self._found[folder, name] = found or (folder / name if is_folder else None)
        return self._found[folder, name]


def _may_bind(module: Path, name: str) -> bool:
    if module.name != _INIT:
        return module.suffix == ".py"
    with suppress(sources.Unreadable):
        text = re.sub(r"from \. import .*", "", sources.read(module))
        return bool(re.search(rf"\b{name}\b", text)) or ("import *" in text and not name.startswith("_"))
    return True
