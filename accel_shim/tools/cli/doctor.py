"""`accel-shim doctor`."""

from __future__ import annotations

import argparse
import sys
from dataclasses import asdict
from typing import Any

from ...startup import environments
from .. import launching
from .arguments import FOUND_PROBLEMS, add_command


def declare(commands: Any) -> None:
    parser = add_command(
        commands,
        "doctor",
        execute,
        "Check that this machine is ready to run CUDA code.\n"
        "Shows the target, its cards and the libraries, then really uses the device. Exits with 1 on a problem.",
        "accel-shim doctor",
        "accel-shim doctor --conformance > for-the-bug-report.txt",
        "accel-shim run --simulate npu:2 accel-shim doctor",
    )
    parser.add_argument("--patches", action="store_true", help="list every patch, with its group and state")
    parser.add_argument("--conformance", action="store_true", help="also run a set of CUDA idioms on the device")
    parser.add_argument("--json", action="store_true", help="print JSON")


def execute(options: argparse.Namespace) -> int:
    if environments.is_isolated_tool():
        flags = [f"--{flag}" for flag in ("patches", "conformance", "json") if getattr(options, flag)]
        return launching.repeat_in_users_python(["doctor", *flags])

    from .. import doctor, terminal
    from ..doctor.display import render

    with terminal.waiting("Using the device"):
        diagnosis = doctor.examine(options.conformance)
    if options.json:
        terminal.show_json(sys.stdout, {"ok": not diagnosis.problems, **asdict(diagnosis)})
    else:
        terminal.show(sys.stdout, *render(diagnosis, options.patches))
    return FOUND_PROBLEMS if diagnosis.problems else 0
