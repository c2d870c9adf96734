import importlib
import sys
import textwrap

import pytest

import accel_shim


@pytest.fixture
def shim():
    """On for one test, so that no stand-in is loaded yet."""
    yield accel_shim.apply
    accel_shim.revert()


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes modules from their sources, and returns the last one, imported. Each `__` in a name is a slash."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(**sources):
        for name, source in sources.items():
            file = tmp_path / f"{name.replace('__', '/').replace('/init', '/__init__')}.py"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(textwrap.dedent(source))
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield write
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__") if module else "").startswith(str(tmp_path)):
            del sys.modules[name]
