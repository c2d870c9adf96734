"""`pytest --accel-shim-gpu-tests`. A first pytest, with no shim and no card, lists the tests that it would not skip."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from .. import sim
from ..variables import TOGGLE

_LIST = "ACCEL_SHIM_TESTS_WITHOUT_GPU"  # names the file, which the first pytest makes and xdist's workers read too


def select(config: pytest.Config) -> bool:
    """False in the first pytest, where the shim must stay off."""
    if _LIST not in os.environ:
        _make_list(config)
    file = Path(os.environ[_LIST])
    config.pluginmanager.register(_Selecting(file) if file.exists() else _Listing(file))
    return file.exists()


def _make_list(config: pytest.Config) -> None:
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    os.environ[_LIST] = os.fspath(Path(folder.name, "tests.json"))
    alone = ["-n0"] if config.pluginmanager.hasplugin("xdist") else []
    command = [sys.executable, "-m", "pytest", "--setup-plan", "--continue-on-collection-errors"]
    variables = sim.host_environment() | {TOGGLE: "0", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [*command, *config.invocation_params.args, *alone], env=variables, capture_output=True, text=True
    )
    if not Path(os.environ[_LIST]).exists():
        raise pytest.UsageError(f"The tests could not be listed without a GPU:\n{(done.stdout + done.stderr)[-2000:]}")


class _Listing:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._running: set[str] = set()

    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        owners = getattr(item, "obj", None), getattr(item, "cls", None)
        is_skipped = any(getattr(owner, "__unittest_skip__", False) for owner in owners)
        if call.when == "setup" and not (
            is_skipped or (call.excinfo and call.excinfo.errisinstance(pytest.skip.Exception))
        ):
            self._running.add(item.nodeid)

    def pytest_sessionfinish(self) -> None:
        self._file.write_text(json.dumps(sorted(self._running)))


class _Selecting:
    def __init__(self, file: Path) -> None:
        self._running = set(json.loads(file.read_text()))

    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid in self._running])
        items[:] = [item for item in items if item.nodeid not in self._running]
