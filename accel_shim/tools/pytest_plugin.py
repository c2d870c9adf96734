"""`pytest --accel-shim`. pytest loads this wherever accel-shim is installed, so without a flag it does nothing."""

from __future__ import annotations

import argparse
import importlib
import os
import sys

import pytest

import accel_shim


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("accel-shim")
    group.addoption("--accel-shim", action="store_true", help="run CUDA code on the device that is really there")
    group.addoption(
        "--accel-shim-simulate", metavar="VENDOR[:CARDS]", help="the same on simulated cards, such as npu:2"
    )
    group.addoption("--accel-shim-gpu-tests", action="store_true", help="run only the tests that skip without a GPU")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Before any conftest.py or skip mark can ask about CUDA, in an xdist worker too."""
    options = early_config.known_args_namespace
    if options.accel_shim_gpu_tests:
        from . import gpu_tests

        if not gpu_tests.select(early_config):
            return
    if _is_asked(options):
        try:
            if options.accel_shim_simulate is not None:
                _simulate(options.accel_shim_simulate)
            accel_shim.apply()
        except accel_shim.ShimError as error:
            raise pytest.UsageError(str(error)) from None


def _is_asked(options: argparse.Namespace) -> bool:
    return options.accel_shim or options.accel_shim_gpu_tests or options.accel_shim_simulate is not None


def _simulate(spec: str) -> None:
    from .. import sim, startup
    from ..sim.profiles import SPEC_VARIABLE, parse_spec

    try:
        profile, _ = parse_spec(spec)
        if SPEC_VARIABLE in os.environ and parse_spec(os.environ[SPEC_VARIABLE]) != parse_spec(spec):
            raise ValueError(f"Cannot simulate {spec}: this process has {os.environ[SPEC_VARIABLE]} already.")
        sim.build()
        os.environ.update(sim.environment(spec))
    except (ValueError, sim.BuildError) as error:
        raise pytest.UsageError(str(error)) from None
    startup.restore_simulated_cards()
    if "torch" in sys.modules:  # through another plugin, so torch has looked for its backends already
        importlib.import_module(profile.package)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    """pytest captures the line that names the target."""
    if _is_asked(config.option):
        status = accel_shim.status()
        if status.target:
            terminalreporter.line(f"accel_shim: CUDA code ran on {status.target} ({status.reason})")
        else:  # off, or torch was imported by xdist's workers alone
            terminalreporter.line("accel_shim: on" if status.active else f"accel_shim: off ({status.reason})")
