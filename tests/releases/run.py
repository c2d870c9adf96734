"""Test against pinned releases of other libraries: python tests/releases/run.py [NAME...] [-- PYTEST OPTIONS]

Each name is an environment of environments.py, built once in .venv-NAME. With no name, all are run. They borrow torch
and the test tools from the Python that runs this, so none downloads torch.
"""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

from environments import ENVIRONMENTS, GROUPS
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[2]
BORROWED = ("torch", "numpy", "wrapt", "psutil", "rich", "pathspec", "pytest", "pytest-timeout")
NO_TESTS_SELECTED = 5  # pytest's exit code


def with_dependencies(names):
    found, waiting = {}, list(names)
    while waiting:
        name = canonicalize_name(waiting.pop())
        if name not in found:
            found[name] = metadata.distribution(name)
            needs = map(Requirement, found[name].requires or ())
            waiting += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return found.values()


def lend():
    """A folder of links to the borrowed packages alone. It lies outside the environments, where pip removes nothing."""
    folder = ROOT / ".venv-borrowed"
    wanted = {}
    for distribution in with_dependencies(BORROWED):
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            wanted[folder / top] = Path(distribution.locate_file(top))
    if wanted != {link: link.readlink() for link in folder.glob("*") if link.is_symlink()}:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for link, original in wanted.items():
            link.symlink_to(original)
    return folder


def build(name, borrowed):
    """The environment's Python. It is built again when its recipe, Python or torch has changed."""
    environment, folder = ENVIRONMENTS[name], ROOT / f".venv-{name}"
    python, stamp = folder / "bin" / "python", folder / "recipe"
    torch = f"torch=={metadata.version('torch')}"  # so that pip fails rather than fetch another build
    recipe = repr((environment.packages, environment.bare_packages, torch, sys.version, borrowed))
    if stamp.exists() and stamp.read_text() == recipe:
        return python
    print(f"Building {folder.name}", flush=True)
    venv.create(folder, clear=True, symlinks=True)
    Path(sysconfig.get_path("purelib", vars={"base": folder}), "borrowed.pth").write_text(f"{borrowed}\n")
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile"]
    subprocess.run([*install, torch, *environment.packages], check=True)
    if environment.bare_packages:
        subprocess.run([*install, "--no-deps", *environment.bare_packages], check=True)
    stamp.write_text(recipe)
    return python


def passes(name, borrowed, options):
    try:
        python = build(name, borrowed)
    except subprocess.CalledProcessError:
        return False  # pip has said why
    files = [file for pattern in ENVIRONMENTS[name].tests for file in sorted((ROOT / "tests").glob(pattern))]
    variables = os.environ | dict(ENVIRONMENTS[name].variables)
    variables["PATH"] = os.pathsep.join([str(python.parent), os.environ["PATH"]])
    codes = set()
    for target in ENVIRONMENTS[name].targets:
        print(f"Testing {name} on {target}", flush=True)
        command = [python, "-m", "pytest", "-q", f"--target={target}", *files, *options]
        codes.add(subprocess.run(command, cwd=ROOT, env=variables).returncode)
    return codes - {NO_TESTS_SELECTED} == {0}


def main(arguments):
    split = arguments.index("--") if "--" in arguments else len(arguments)
    known = ", ".join(ENVIRONMENTS | GROUPS)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=known)
    asked = parser.parse_args(arguments[:split]).names or ENVIRONMENTS
    names = dict.fromkeys(name for word in asked for name in GROUPS.get(word, [word]))
    if unknown := [name for name in names if name not in ENVIRONMENTS]:
        parser.error(f"there is no environment {unknown[0]!r}. Choose from: {known}")
    borrowed = lend()
    failed = [name for name in names if not passes(name, borrowed, arguments[split + 1 :])]
    return f"Failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
