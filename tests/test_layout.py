"""Imports point one way, and the engine knows nothing of torch."""

import ast
from importlib.util import resolve_name

from support.processes import PACKAGE_PARENT

# Each may import only those after it.
LAYERS = ["queries", "activation", "session", "patches", "targets", "extensions", "engine", "settings", "errors"]


def imports_of(part):
    home = PACKAGE_PARENT / "accel_shim" / part
    for path in home.rglob("*.py") if home.is_dir() else [home.with_suffix(".py")]:
        package = ".".join(path.relative_to(PACKAGE_PARENT).parts[:-1])
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)


def own_parts(part):
    return {name.split(".")[1] for name in imports_of(part) if name.startswith("accel_shim.")} - {part}


def test_imports_point_downwards():
    for depth, layer in enumerate(LAYERS):
        assert not own_parts(layer) & {"cli", "sim", *LAYERS[:depth]}, layer


def test_the_engine_knows_nothing_of_torch():
    assert "torch" not in {name.partition(".")[0] for name in imports_of("engine")}


def test_the_simulator_knows_nothing_of_the_shim():
    assert own_parts("sim") == set()
