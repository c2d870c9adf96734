"""A pytest plugin: a test that reached a kernel which the stub does not compute is skipped, by that kernel's name.

That holds even if the test caught the error, or if it arose in a fixture or in a child process.
"""

import os
import tempfile
from pathlib import Path

import pytest

LOG = pytest.StashKey[Path]()


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory(prefix="cann-stub-")
    config.add_cleanup(folder.cleanup)
    config.stash[LOG] = Path(folder.name, "missing")
    os.environ["CANN_STUB_LOG"] = os.fspath(config.stash[LOG])


def skip_if_incomplete(item):
    log = item.config.stash[LOG]
    try:
        return (yield)
    finally:
        if log.exists():
            names = sorted(set(log.read_text().splitlines()))
            log.unlink()
            pytest.skip(f"the CANN stub does not compute {', '.join(names)}")


pytest_runtest_setup = pytest_runtest_call = pytest.hookimpl(wrapper=True)(skip_if_incomplete)
