"""What the files that are ported together tell about each other."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

_CLASS_OR_CUDA_METHOD = re.compile(r"^[ \t]*(?:class[ \t]+(\w+)|def[ \t]+cuda[ \t]*\()", re.MULTILINE)
_FROM_IMPORT = re.compile(r"^[ \t]*from[ \t]+([\w.]+)[ \t]+import[ \t]*(\([^)]*|.*)", re.MULTILINE)


@dataclass
class Project:
    classes_with_cuda: set[str] = field(default_factory=set)  # they define a cuda() of their own
    imported: set[tuple[str, str]] = field(default_factory=set)  # the last part of a module's name, and a name or "*"

    def learn(self, text: str) -> None:
        latest = ""
        for name in _CLASS_OR_CUDA_METHOD.findall(text):
            latest = name or latest
            if latest and not name:
                self.classes_with_cuda.add(latest)
        for module, names in _FROM_IMPORT.findall(text):
            self.imported.update((module.rpartition(".")[2], name) for name in re.findall(r"\w+|\*", names))

    def takes_from(self, module: str, name: str) -> bool:
        return module == "__init__" or not self.imported.isdisjoint({(module, name), (module, "*")})
