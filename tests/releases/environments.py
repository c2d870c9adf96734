"""The releases that run.py installs, and the tests that each set of them must pass."""

from typing import NamedTuple


class Environment(NamedTuple):
    packages: tuple
    tests: tuple  # patterns under tests/
    bare_packages: tuple = ()  # installed without their dependencies


ENVIRONMENTS = {
    # ms-swift asks for forty packages. These are the ones that its model code imports.
    "swift": Environment(
        (
            "transformers==5.5.4",
            "accelerate==1.12.0",
            "modelscope==1.34.0",
            "peft==0.18.1",
            "datasets==4.8.4",
            "pillow",
            "json-repair",
        ),
        ("releases/test_swift*.py", "releases/test_modelscope*.py"),
        bare_packages=("ms-swift==4.5.3",),
    ),
    "cpu-key": Environment(("transformers==5.0.0rc1", "accelerate==1.12.0"), ("releases/test_cpu_key.py",)),
}
GROUPS = {"repro": ["swift", "cpu-key"]}
