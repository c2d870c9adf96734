import importlib
import sys
import textwrap

import pytest


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Import a text as a file of the user's own."""
    monkeypatch.syspath_prepend(tmp_path)
    before = set(sys.modules)

    def module(name, text):
        (tmp_path / f"{name}.py").write_text(f"import torch\n{textwrap.dedent(text)}")
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield module
    for name in set(sys.modules) - before:
        if str(getattr(sys.modules[name], "__file__", "")).startswith(str(tmp_path)):
            del sys.modules[name]
