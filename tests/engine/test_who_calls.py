"""A library is known by where it is installed, and compiled code by its module though it has no frame."""

import importlib
import subprocess
import sys

import pytest
import torch

ASKS = "import torch\nANSWER = torch.cuda.is_available()\n"


@pytest.fixture
def imported(on_cpu, tmp_path, monkeypatch):
    def imported(name, folder, files):
        for path, text in files.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text)
        monkeypatch.syspath_prepend(tmp_path / folder)
        monkeypatch.delitem(sys.modules, name, raising=False)
        try:
            return importlib.import_module(name)
        finally:
            sys.modules.pop(name, None)

    return imported


@pytest.mark.parametrize(
    ("folder", "files", "answer"),
    [
        (".", {"kernels.py": ASKS}, True),
        (".", {"kernels/__init__.py": ASKS, "pyproject.toml": "[project]\nname = 'my-model'"}, True),
        ("site-packages", {"site-packages/kernels/__init__.py": ASKS}, False),
        (".", {"kernels/__init__.py": ASKS, "kernels-1.0.dist-info/METADATA": ""}, False),
        ("src", {"src/kernels/__init__.py": ASKS, "setup.py": "setup(\n  name='kernels',"}, False),
    ],
    ids=["own file", "own package", "installed", "pip install --target", "checkout"],
)
def test_a_namesake_of_a_library_is_application_code(imported, folder, files, answer):
    assert imported("kernels", folder, files).ANSWER is answer


COMPILED = f"""{ASKS}
def ask():
    return torch.cuda.is_available()

class Model(torch.nn.Module):
    def forward(self):
        torch.cuda.synchronize()
        return torch.cuda.is_available()
"""


@pytest.fixture(scope="module")
def binary(tmp_path_factory):
    pytest.importorskip("Cython")
    folder = tmp_path_factory.mktemp("compiled")
    (folder / "kernels.py").write_text(COMPILED)
    command = [sys.executable, "-m", "Cython.Build.Cythonize", "-3", "-i", "kernels.py"]
    subprocess.run(["env", "CFLAGS=-O0", *command], cwd=folder, check=True, capture_output=True)
    return next(folder.glob("kernels.*.so"))


@pytest.mark.parametrize(("folder", "answer"), [("mine", True), ("site-packages", False)])
def test_compiled_code_is_judged_by_its_own_module(imported, binary, tmp_path, folder, answer):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / binary.name).write_bytes(binary.read_bytes())
    module = imported("kernels", folder, {})
    model = module.Model()

    def asked_by_the_application():
        return module.ask()

    answers = [module.ANSWER, asked_by_the_application(), model(), torch.no_grad()(module.ask)()]
    assert answers == [answer] * 4
