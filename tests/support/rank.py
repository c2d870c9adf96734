"""The pytest plugin in each worker of two_ranks.py: it runs the tests that it is told to, and reports back."""

import faulthandler
import os
import signal
from multiprocessing.connection import Connection
from pathlib import Path

import pytest

PIPE = Connection(int(os.environ.pop("TEST_PIPE")))
os.set_inheritable(PIPE.fileno(), False)
SHARED_PATH = pytest.StashKey[Path]()
faulthandler.register(signal.SIGTERM, os.dup(2), all_threads=False, chain=True)


@pytest.fixture(scope="session")
def rank():
    return int(os.environ["RANK"])


@pytest.fixture
def shared_path(request):
    """A new folder, the same on both ranks."""
    return request.config.stash[SHARED_PATH]


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    items = {item.nodeid: item for item in session.items}
    while not session.testsfailed:
        name, following, folder, port = PIPE.recv()
        session.config.stash[SHARED_PATH], os.environ["MASTER_PORT"] = Path(folder), str(port)
        session.config.hook.pytest_runtest_protocol(item=items[name], nextitem=following and items[following])
        if not following:
            break
    return True


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    PIPE.send(item.config.hook.pytest_report_to_serializable(config=item.config, report=report))
    return report
