"""What `pytest.mark.targets` means, and which such marks a file holds. A run needs that before it imports the file."""

import ast
from functools import cache
from pathlib import Path
from typing import NamedTuple

from accel_shim.sim.profiles import parse_spec

CUDA_TESTS = Path(__file__).parents[1] / "cuda"


def full_name(target):
    """With its cards, so that "npu" gives "npu:2". Raises ValueError for what is no target."""
    if target in ("cpu", "real"):
        return target
    profile, cards = parse_spec(target)
    return f"{profile.name}:{cards}"


class Targets(NamedTuple):
    names: tuple = ()
    shim: bool = True

    def include(self, target):
        """No name means every target, and a name without cards means any number of them."""
        target = full_name(target)
        return not self.names or target.partition(":")[0] in self.names or target in self.names


def default_for(path):
    return Targets() if path.is_relative_to(CUDA_TESTS) else Targets(("cpu",), shim=False)


def of_item(item):
    mark = item.get_closest_marker("targets")
    return Targets(mark.args, **mark.kwargs) if mark else default_for(item.path)


@cache
def in_file(path):
    """The marks that the file's tests may have. Where the source does not tell, they may run on every target."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError:
        return [Targets()]  # so that pytest imports it, and shows the error
    found = list(_marks_below(tree))
    assignments = [node for node in tree.body if isinstance(node, ast.Assign)]
    for_all = any(any(_marks_below(node)) for node in assignments if ast.unparse(node.targets[0]) == "pytestmark")
    return found if for_all else [*found, default_for(path)]


def _marks_below(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and _is_the_mark(node.func):
            names = tuple(getattr(argument, "value", None) for argument in node.args)
            is_off = any(ast.unparse(keyword) == "shim=False" for keyword in node.keywords)
            yield Targets(names if all(isinstance(name, str) for name in names) else (), shim=not is_off)


def _is_the_mark(node):
    return isinstance(node, ast.Attribute) and node.attr == "targets" and ast.unparse(node.value).endswith("mark")
