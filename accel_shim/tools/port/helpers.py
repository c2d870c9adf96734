"""The small functions that ported code calls. Each file gets those that it needs, so it depends on torch alone."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import libcst as cst

from .code import Code, Edit

HELPERS = {
    "_device": '''\
def _device(card=None):
    """This machine's accelerator, or one card of it. Without an accelerator, the CPU."""
    if isinstance(card, (str, torch.device)):
        return torch.device(card)
    # Counting does not start CUDA, so the program may still fork or choose cards. Compiled code cannot count.
    found = torch.accelerator.is_available() if torch.compiler.is_compiling() else torch.accelerator.device_count()
    return torch.device(torch.accelerator.current_accelerator().type, card) if found else torch.device("cpu")
''',
    "_accelerator_type": '''\
def _accelerator_type():
    """For comparisons: the type of this machine's accelerator, which is never "cpu"."""
    return _device().type if _device().type != "cpu" else "cuda"
''',
    "_device_function": '''\
def _device_function(name, otherwise=lambda *args, **kwargs: 0):
    """The function of that name in the device's own module, if it has one."""
    return getattr(torch.get_device_module(_device()), name, otherwise)
''',
    "_on_card": '''\
def _on_card(device):
    """A context in which that card is the current one."""
    from contextlib import nullcontext

    return getattr(torch.get_device_module(_device()), "device", nullcontext)(device)
''',
    "_pinned": '''\
def _pinned(tensor):
    """In pinned memory, where there is an accelerator to pin it for."""
    return tensor if _device().type in ("cpu", "mps") else tensor.pin_memory()
''',
}
_CALLED = re.compile(rf"\b({'|'.join(HELPERS)})\b")


def defined(code: Code) -> dict[str, cst.FunctionDef]:
    """Those that an earlier run has put in."""
    return {
        name: statement
        for statement in code.module.body
        if isinstance(statement, cst.FunctionDef)
        and (name := statement.name.value.rstrip("_")) in HELPERS
        and statement.get_docstring() == HELPERS[name].split('"""')[1]
    }


def add(code: Code, present: dict[str, cst.FunctionDef]) -> None:
    """Define what the edits call, under names that the file does not use, and import torch if they need that."""
    wanted = {name for edit in code.edits for name in _CALLED.findall(edit.text)}
    wanted |= {name for helper in wanted for name in _CALLED.findall(HELPERS[helper])}
    needy = [edit for edit in code.edits if _CALLED.search(edit.text) or "torch." in edit.text]
    if not needy:
        return
    names = {name: present[name].name.value if name in present else _free_name(code, name) for name in wanted}

    def renamed(text: str) -> str:
        return _CALLED.sub(lambda call: names[call[0]], text)

    first_use = min(edit.start for edit in needy)
    earlier = [statement for statement in code.module.body if code.span(statement)[1] <= first_use]
    definitions = [renamed(HELPERS[name]) for name in HELPERS if name in wanted - present.keys()]
    if not any(map(_imports_torch, earlier)):
        # A file that imports torch inside a function or a `try` must stay importable without it.
        is_lazy = not any(map(_imports_torch, code.module.body)) and all(_sees_torch(code, edit) for edit in needy)
        if is_lazy:
            definitions = [text.replace('"""\n', '"""\n    import torch\n\n', 1) for text in definitions]
        else:
            definitions.insert(0, "import torch\n")
    code.edits = [replace(edit, text=renamed(edit.text)) for edit in code.edits]
    if definitions:
        _insert(code, earlier, definitions)


def _free_name(code: Code, name: str) -> str:
    while re.search(rf"(?<![\w.]){name}\b", code.text):
        name += "_"
    return name


def _sees_torch(code: Code, edit: Edit) -> bool:
    scope = next((code.scopes[node] for node, _ in code.ancestry(edit.node) if node in code.scopes), None)
    return scope is not None and "torch" in scope


def _small_statements(statement: cst.CSTNode) -> list[cst.BaseSmallStatement]:
    return list(statement.body) if isinstance(statement, cst.SimpleStatementLine) else []


def _imports_torch(statement: cst.CSTNode) -> bool:
    aliases = [
        alias for small in _small_statements(statement) if isinstance(small, cst.Import) for alias in small.names
    ]
    return any((alias.evaluated_alias or alias.evaluated_name.partition(".")[0]) == "torch" for alias in aliases)


def _belongs_above(statement: cst.CSTNode) -> bool:
    """An import, a docstring, or the number that stands for a notebook's magic."""
    return any(
        isinstance(small, (cst.Import, cst.ImportFrom))
        or (isinstance(small, cst.Expr) and isinstance(small.value, (cst.BaseString, cst.Integer)))
        for small in _small_statements(statement)[-1:]
    )


def _insert(code: Code, earlier: Sequence[cst.CSTNode], definitions: list[str]) -> None:
    """After the imports that come before the first use."""
    text = "\n\n".join(definitions).replace("    ", code.module.default_indent)
    gap = 2 if definitions[-1].startswith("def") else 0
    removed = {edit.node for edit in code.edits if not edit.text}
    above = [statement for statement in earlier if _belongs_above(statement) and statement not in removed]
    imports = [statement for statement in above if "import" in code.source(statement).split(maxsplit=3)[:3]]
    anchor: cst.CSTNode
    if above:
        anchor = (imports or above)[-1]
        end = code.line_span(anchor)[1]
        place = len(code.text[:end].rstrip("\r\n"))  # before the line's end, so that a notebook's cell holds it
        following = re.match(r"(?:[ \t]*(?:\r\n?|\n))*", code.text[end:])
        blank = len(re.findall(r"\r\n?|\n", following[0])) if following else 0
        text = ("\n\n\n" if text.startswith("def") else "\n") + text.rstrip("\n") + "\n" * max(gap - blank, 0)
    else:
        anchor = code.module.body[0]
        place = code.line_span(next(iter(getattr(anchor, "decorators", ())), anchor))[0]
        text += "\n" * gap
    code.edits.append(Edit(place, place, text.replace("\n", code.newline), (0, 1), anchor))
