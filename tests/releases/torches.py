"""Run the tests on other builds of torch and Python: python tests/releases/torches.py [NAME...] [-- PYTEST OPTIONS]

Each is built once, in .venv-torch-NAME. With no name, all are run. The older ones need micromamba, for conda-forge.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FROM_CONDA_FORGE = {
    "2.7": ["python=3.10", "pytorch-cpu=2.7"],
    "2.10": ["python=3.13", "pytorch-cpu=2.10"],
}
FROM_PYPI = {
    "2.13": "torch==2.13.0",
    "2.14-cuda": "torch==2.14.1",  # on Linux a CUDA wheel, of several GB
    "newest": "torch",
}


def build(name):
    folder = ROOT / f".venv-torch-{name}"
    python, stamp = folder / "bin" / "python", folder / ".ready"
    if not stamp.exists():
        shutil.rmtree(folder, ignore_errors=True)
        if name in FROM_CONDA_FORGE:
            create = ["micromamba", "create", "--yes", "--quiet", "--prefix", folder, "--channel", "conda-forge"]
            subprocess.run([*create, "pip", *FROM_CONDA_FORGE[name]], check=True)
        else:
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        packages = [FROM_PYPI.get(name, "torch"), "--editable", f"{ROOT}[dev]"]
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        stamp.touch()
    return python


def passes(name, options):
    print(f"Testing on torch {name}", flush=True)
    try:
        python = build(name)
    except (subprocess.CalledProcessError, FileNotFoundError) as error:
        print(f"The environment could not be built: {error}", file=sys.stderr)
        return False
    # -rs lists the skips, such as those for a torch on which the simulator cannot be built.
    command = [python, "tests/every_target.py", "-rfEs", *options]
    activated = {"CONDA_PREFIX": str(python.parents[1])} if name in FROM_CONDA_FORGE else {}  # its Inductor reads that
    return subprocess.run(command, cwd=ROOT, env=os.environ | activated).returncode == 0


def main(arguments):
    split = arguments.index("--") if "--" in arguments else len(arguments)
    known = [*FROM_CONDA_FORGE, *FROM_PYPI]
    if not set(arguments[:split]) <= set(known):
        return f"{__doc__}Names: {', '.join(known)}"
    failed = [name for name in arguments[:split] or known if not passes(name, arguments[split + 1 :])]
    return f"Failed on torch {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
