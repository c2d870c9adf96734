"""The manual's examples run, its links lead somewhere, and the messages that it quotes are the product's."""

import re
import shlex

import pytest
from support.command import accel_shim
from support.processes import PACKAGE_PARENT, TESTS, python

from accel_shim import sim

ROOT = TESTS.parent
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def blocks(language):
    for path, text in PAGES.items():
        for code in re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL):
            yield path.name, code


@pytest.mark.parametrize("machine", ["cpu", "npu"])
@pytest.mark.parametrize(
    "code",  # tools/test_extending.py installs and runs that page's example
    [pytest.param(code, id=page) for page, code in blocks("python") if page != "extending.md"],
)
def test_python_example(code, machine):
    python(code, machine=machine, preloaded="torch", ACCEL_SHIM=None, ACCEL_SHIM_STRICT=1, GLOO_SOCKET_IFNAME="lo")


@pytest.mark.skipif(not sim.supported(), reason="the simulator does not support this torch or platform")
def test_the_readme_shows_real_output():
    [(_, shown)] = blocks("console")
    command, *lines = shown.splitlines()
    done = accel_shim(*shlex.split(command)[2:], cwd=ROOT, HF_HUB_OFFLINE=1)
    printed = {" ".join(line.split()) for line in (done.stdout + done.stderr).splitlines()}
    assert {" ".join(line.split()) for line in lines} <= printed


def test_links():
    for path, text in PAGES.items():
        for file, anchor in re.findall(r"\]\(([\w/.-]+)(?:#([\w-]+))?\)", text):
            headings = re.findall(r"^#+ (.*)", PAGES[(path.parent / file).resolve()], re.MULTILINE)
            assert anchor in ["", *(heading.lower().replace("`", "").replace(" ", "-") for heading in headings)]


def test_quoted_messages_are_in_the_source():
    source = "".join(path.read_text() for path in (PACKAGE_PARENT / "accel_shim").rglob("*.py"))
    quoted = re.findall(r"^\| `([^`]+)` \|", PAGES[ROOT / "docs/limits.md"].partition("## Errors")[2], re.MULTILINE)
    assert quoted
    assert [message for message in quoted if message not in source] == []
