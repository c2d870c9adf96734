import os
import sys

if __name__ == "__main__":
    # `python -m` looks for modules in the current folder first, and that may be the code that is to be scanned.
    if sys.path[0] == os.getcwd():  # noqa: PTH109
        del sys.path[0]

    from .tools.cli import main

    raise SystemExit(main())
