"""The pytest plugin behind `pytest.mark.two_ranks`.

Two worker processes (rank.py) collect the marked tests too, and run each when they are told to. They last for as long
as such tests follow one another and pass. After a failure they are no longer in step, so new ones take over.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from multiprocessing import connection
from pathlib import Path

import pytest

from . import marks
from .launchers import free_port

GRACE = 3  # seconds in which the other rank may report a failure of its own
RANKS = pytest.StashKey["Ranks"]()


class Rank:
    def __init__(self, number, arguments, folder, cwd):
        self.number, self.log, self.reports = number, folder / f"rank{number}.log", []
        self.pipe, theirs = connection.Pipe()
        variables = {"RANK": number, "LOCAL_RANK": number, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
        variables |= {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "TEST_PIPE": theirs.fileno()}
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        with theirs, self.log.open("w") as log:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-m",
                    "pytest",
                    "-p",
                    "support.rank",
                    f"--basetemp={folder / str(number)}",
                    *arguments,
                ],
                env=inherited | {name: str(value) for name, value in variables.items()},
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
            )

    def stop(self):
        self.pipe.close()
        self.process.terminate()  # it writes its stack to the log
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(GRACE)
        self.process.kill()
        self.process.wait()

    def account(self):
        failures = [report.longreprtext for report in self.reports if report.failed]
        if failures:
            return f"Rank {self.number} failed:\n\n" + "\n".join(failures)
        if any(report.when == "call" for report in self.reports) and self.process.returncode in (0, -15):
            return f"Rank {self.number} passed."
        return f"Rank {self.number} ended with code {self.process.returncode}:\n\n{self.log.read_text()[-8000:]}"


class Ranks:
    def __init__(self, item):
        self.config, self.folder = item.config, tempfile.TemporaryDirectory(prefix="two-ranks-")
        name, _, cards = marks.full_name(item.config.option.target).partition(":")
        target = f"{name}:{max(2, int(cards))}" if cards else name
        files = dict.fromkeys(str(other.path) for other in item.session.items if item.shares_ranks_with(other))
        arguments = ["-q", "-p", "no:cacheprovider", "-p", "no:xdist", f"--target={target}", *files]
        self.both = [Rank(number, arguments, Path(self.folder.name), item.config.rootpath) for number in range(2)]

    def run(self, item, following):
        """Whether the test passed or was skipped on both ranks. With none to follow, they must also exit cleanly."""
        order = item.nodeid, following and following.nodeid, tempfile.mkdtemp(dir=self.folder.name), free_port()
        for rank in self.both:
            rank.reports = []
            with suppress(ConnectionError):  # it has died, as reading will show
                rank.pipe.send(order)
        busy, passed = {rank.pipe: rank for rank in self.both}, True
        while busy and (ready := connection.wait(busy, None if passed else GRACE)):
            for pipe in ready:
                try:
                    report = self.config.hook.pytest_report_from_serializable(config=self.config, data=pipe.recv())
                except (EOFError, ConnectionError):
                    report = None
                else:
                    busy[pipe].reports.append(report)
                passed = passed and report is not None and not report.failed
                if report is None or report.failed or report.when == "teardown":
                    del busy[pipe]
        return passed and (following is not None or [rank.process.wait() for rank in self.both] == [0, 0])

    def stop(self):
        for rank in self.both:
            rank.stop()


class OnTwoRanks(pytest.Item):
    """Takes the test's place in this process, where its fixtures must not run."""

    following = None

    def shares_ranks_with(self, other):
        return isinstance(other, OnTwoRanks) and marks.of_item(other).shim == marks.of_item(self).shim

    def iter_markers_with_node(self, name=None):
        """Skips and expected failures are for the ranks to judge."""
        return iter(()) if name in ("skip", "skipif", "xfail") else super().iter_markers_with_node(name)

    def runtest(self):
        if RANKS not in self.config.stash:
            self.config.stash[RANKS] = Ranks(self)
        ranks, passed, cause = self.config.stash[RANKS], False, []
        try:
            passed = ranks.run(self, self.following)
        except pytest.fail.Exception as timeout:
            cause = [str(timeout)]
        finally:
            if not (passed and self.following):
                del self.config.stash[RANKS]
                ranks.stop()
                accounts = [rank.account() for rank in ranks.both]
                ranks.folder.cleanup()
        for rank in ranks.both:
            for title, text in rank.reports[-1].sections if rank.reports else ():
                self.add_report_section("call", f"rank {rank.number}'s {title.split()[1]}", text)
        if not passed:
            pytest.fail("\n\n".join([*cause, *accounts]), pytrace=False)
        for report in (report for rank in ranks.both for report in rank.reports if report.skipped):
            if hasattr(report, "wasxfail"):
                pytest.xfail(report.wasxfail)
            pytest.skip(report.longrepr[2].removeprefix("Skipped: "))

    def reportinfo(self):
        return self.path, self.line, self.name


def stand_in(test):
    item = OnTwoRanks.from_parent(test.parent, name=test.name)
    item.line = test.location[1]
    item.own_markers += test.own_markers
    return item


def pytest_configure(config):
    config.addinivalue_line("markers", "two_ranks: run on two ranks, with the fixtures `rank` and `shared_path`")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if not config.pluginmanager.has_plugin("support.rank"):
        items[:] = [stand_in(item) if item.get_closest_marker("two_ranks") else item for item in items]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    if isinstance(item, OnTwoRanks) and item.shares_ranks_with(nextitem):
        item.following = nextitem


def pytest_sessionfinish(session):
    if ranks := session.config.stash.get(RANKS, None):  # the run was cut short
        ranks.stop()
        ranks.folder.cleanup()
