"""What calls of Python's own library, torch and other packages mean for the walk."""

from __future__ import annotations

import os
import platform
import re
import sys
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from .. import nvidia
from ..project import Project
from .branches import End
from .objects import Objects
from .values import (
    ANY_ARGUMENTS,
    CALLABLE,
    Arguments,
    Choice,
    Class,
    Const,
    Function,
    Instance,
    Items,
    Module,
    Outside,
    Partial,
    Super,
    Value,
    choices,
    loosened,
    one_of,
    text,
)

OPTIONS = Outside("<options>")  # what parse_args() returns
CONSTANTS = {
    "typing.TYPE_CHECKING": Const(False),
    "typing_extensions.TYPE_CHECKING": Const(False),
    "torch.version.hip": Const(None),
    "sys.platform": Const(sys.platform, is_firm=False),
    "os.name": Const(os.name, is_firm=False),
}
_HAS_CARD = re.compile(r"torch(?:\.backends|_\w+)?\.(cuda|mps|xpu|npu|mlu|musa|hpu|sdaa)\.is_available")
_ONLY_LOOK = re.compile(r"builtins\.(?!map$|dict$|list$|tuple$)\w+|(logging|typing|inspect)\..*")
_CALL_AT_ONCE = re.compile(r"spawn|start_processes|\w*launch(er)?|Fire|Process|Thread|run|checkpoint|map|submit|apply")
_RETURN_THE_OBJECT = re.compile(
    r"to(_empty)?|cuda|cpu|eval|train|half|float|bfloat16|type|requires_grad_|copy|deepcopy|list|tuple|Module(List|Dict)"
)
_CONVERSIONS = {"builtins.int": int, "builtins.bool": bool, "builtins.str": str}
_OF_STRINGS = ("lower", "upper", "strip", "startswith", "endswith")


class Library(Objects):
    def __init__(self, project: Project, flags: Mapping[str, str | None]) -> None:
        super().__init__()
        self.project, self._flags = project, flags
        self.dotted_names: dict[str, None] = {}  # the strings that were met which may name a module or a class
        self.loads_by_name = False

    @abstractmethod
    def import_by_name(self, name: Value) -> Value: ...

    def raise_(self, error: str) -> None:
        if self.frame.cause:
            self.fail(self.frame.cause, error)
        self.frame.end = End.GIVE_UP

    def call_outside(self, name: str, given: Arguments) -> Value:
        first, last = given.get(0), name.rpartition(".")[2]
        if card := _HAS_CARD.fullmatch(name):
            return Const(card[1] in ("cuda", self.project.vendor.type))
        if name in _CONVERSIONS and isinstance(first, Const):
            with suppress(TypeError, ValueError, OverflowError):
                return replace(first, value=_CONVERSIONS[name](first.value))
        match name:
            case "sys.exit" | "os._exit" | "builtins.exit" | "builtins.quit":
                self.raise_("SystemExit")
            case "builtins.super" if isinstance(instance := self.frame.first_argument, Instance):
                owner = self.frame.function and self.frame.function.owner
                return Super(instance, owner) if owner else None
            case "builtins.getattr":
                return self._getattr(first, given)
            case "builtins.dict":
                return Items({**dict(given.named), **({object(): None} if given.positional or given.has_more else {})})
            case "builtins.exec" | "builtins.globals":  # either may set any of them
                names = self.frame.module.names.values
                names.update({key: loosened(value) for key, value in names.items() if key != "__name__"})
                return Items(dict(names.items()))
            case "functools.partial":
                return Partial(first, replace(given, positional=given.positional[1:]))
            case "importlib.import_module" | "builtins.__import__":
                return self.import_by_name(first)
            case "hydra.utils.instantiate" | "pydoc.locate":
                self.loads_by_name = True
            case "importlib.util.find_spec" if (module := text(first)) and self._is_absent(module):
                return Const(None)
            case "os.getenv" | "os.environ.get" if isinstance(default := given.get(1, "default", Const(None)), Const):
                return Const(default.value, is_firm=False, option=f"${text(first)}" if text(first) else "")
            case "platform.system":
                return Const(platform.system(), is_firm=False)
            case "torch.device":
                return first if text(first) else None
            case "accel_shim.device":
                return Const(self.project.vendor.type)
            case _ if not _ONLY_LOOK.fullmatch(name):
                return self._give_away(last, given)
        return None

    def call_method(self, name: str, given: Arguments, owner: Value) -> Value:
        """For a method that the project does not define."""
        first = given.get(0)
        match owner, name:
            case Const(str(string)), _ if name in _OF_STRINGS and all(map(text, given.all())):
                with suppress(TypeError):
                    return replace(owner, value=getattr(string, name)(*map(text, given.positional)))
            case Const(), _:
                return None
            case Items(), "append" | "add":
                owner.by_key[object()] = first
            case Items(), "update" | "extend":
                owner.by_key.update(first.by_key if isinstance(first, Items) else {object(): None})
            case Items(), "get" | "pop":
                return self.item(owner, first, given.get(1, default=Const(None)))
            case _, "get" if text(first) and len(given.positional) == 2:
                return self.options.get(str(text(first)).lower(), loosened(given.get(1)))
            case Class(), "apply":  # an autograd function
                for method in filter(owner.find, ("forward", "backward")):
                    self.call(replace(given, positional=(None, *given.positional)), self.attribute(method, owner))
                    given = ANY_ARGUMENTS
            case Class(), _ if name.startswith(("from_", "load_from_")):
                return self.call(ANY_ARGUMENTS, owner)
            case _, "add_argument":
                self._declare_option(given)
            case _, "set_defaults":
                self.options.update({key.lower(): loosened(value) for key, value in given.named})
                return None
            case _, "parse_args":
                return OPTIONS
            case _, "parse_known_args":
                return Items({0: OPTIONS, 1: None})
            case Instance() | Items(), _ if _RETURN_THE_OBJECT.fullmatch(name):
                return owner
            case Instance() | Super(), _:
                self.hand_over(owner)
            case None, _ if not any(hasattr(common, name) for common in (dict, list, str, set)):
                self.call_by_name(name, given)
        return self._give_away(name, given)

    def item(self, owner: Value, key: Value, default: Value = None) -> Value:
        if isinstance(owner, Choice):
            return one_of(self.item(each, key, default) for each in owner.values)
        if not isinstance(owner, Items):
            self.use(owner)
            return owner if isinstance(owner, Function) else None  # a kernel with its grid
        if isinstance(key, Const) and key.value in owner.by_key:
            return loosened(owner.by_key[key.value])
        is_absent = isinstance(key, Const) and not any(
            type(each) is object and value for each, value in owner.by_key.items()
        )
        return loosened(default) if is_absent and default else owner.any()

    def _is_absent(self, module: str) -> bool:
        return nvidia.package(module, self.project.vendor.type) is not None

    def _getattr(self, owner: Value, given: Arguments) -> Value:
        if (name := text(given.get(1))) is None:
            return Items(dict(owner.names.values.items())).any() if isinstance(owner, Module) else None
        if owner is None or owner == OPTIONS:
            return self.options.get(name.lower(), loosened(given.get(2)))
        return None if isinstance(owner, Const) else self.attribute(name, owner)

    def _give_away(self, callee: str, given: Arguments) -> Value:
        for argument in given.all():
            for value in list(argument.by_key.values()) if isinstance(argument, Items) else [argument]:
                self.hand_over(value)
                for function in (each for each in choices(value) if isinstance(each, (Function, Partial, Class))):
                    if function is argument and _CALL_AT_ONCE.fullmatch(callee):
                        self.call(ANY_ARGUMENTS, function)
                    elif not isinstance(function, Class):
                        self.perhaps(f"{callee or 'a library'} calls it", partial(self.call, ANY_ARGUMENTS, function))
        first = given.get(0)
        is_wrapped = any(isinstance(each, CALLABLE) for each in choices(first))  # by DDP or torch.compile, say
        return first if is_wrapped or (isinstance(first, Items) and _RETURN_THE_OBJECT.fullmatch(callee)) else None

    def _declare_option(self, given: Arguments) -> None:
        flags, named = [flag for flag in map(text, given.positional) if flag], dict(given.named)
        if not flags:
            return
        flag = next((flag for flag in flags if flag.startswith("--")), flags[0])
        name = (text(named.get("dest")) or flag.lstrip("-").replace("-", "_")).lower()
        switched_on = {"store_true": True, "store_false": False}.get(text(named.get("action")) or "")
        default = named.get("default", Const(None if switched_on is None else not switched_on))
        if passed := [self._flags[each] for each in flags if each in self._flags]:
            is_text = passed[0] and named.get("type", Outside("builtins.str")) == Outside("builtins.str")
            default = Const(switched_on) if switched_on is not None else Const(passed[0]) if is_text else None
        elif name in self.options and "default" not in named:  # as with --fast and --no-fast
            return
        elif "required" in named or not flag.startswith("-"):
            default = None
        self.options[name] = replace(default, is_firm=False, option=flag) if isinstance(default, Const) else None
