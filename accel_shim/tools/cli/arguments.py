"""What the commands' declarations share."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

FOUND_PROBLEMS = 1
BAD_USAGE = 2  # as argparse has it


def with_examples(description: str, *examples: str) -> dict[str, Any]:
    """A parser's options, for help that ends in examples."""
    return {
        "description": description,
        "epilog": "\n  ".join(["examples:", *examples]),
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "allow_abbrev": False,  # or every new flag could break someone's abbreviation
    }


def add_command(
    commands: Any, name: str, execute: Callable[[argparse.Namespace], int], description: str, *examples: str
) -> argparse.ArgumentParser:
    """The first line of `description` is the summary in the list of commands."""
    parser = commands.add_parser(name, help=description.splitlines()[0], **with_examples(description, *examples))
    parser.set_defaults(execute=execute)
    return parser
