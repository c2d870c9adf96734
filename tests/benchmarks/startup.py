"""What starting costs, and whether memory stays flat. Prints a Markdown table: `make bench`.

Needs the package installed, for its start-up file. Each figure is the median over new processes, taken in turns.
"""

import compileall
import json
import os
import statistics
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import accel_shim

APPLY = """
import json, sys, time, psutil
start = time.perf_counter()
import torch
importing = time.perf_counter() - start
resident = lambda: psutil.Process().memory_info().rss / 1e6
before, start = resident(), time.perf_counter()
import accel_shim
accel_shim.apply()
found = {"ms": (time.perf_counter() - start) * 1e3, "MB": resident() - before}
found["share"] = found["ms"] / 1e3 / importing
found["heavy"] = sorted({"torch._dynamo", "transformers"} & set(sys.modules))
def calls(count, x=torch.ones(1)):
    for _ in range(count // 4):
        torch.empty(1, device="cuda"), x.to("cuda:0"), x.cuda(), torch.cuda.is_available()
    return resident()
if len(sys.argv) > 1:
    warm = calls(10_000)
    found["growth"] = calls(1_000_000) - warm
print(json.dumps(found))
"""
PLAIN = {name: value for name, value in os.environ.items() if not name.startswith("ACCEL_SHIM")}


def output_of(*arguments, **variables):
    return subprocess.run([sys.executable, *arguments], env=PLAIN | variables, capture_output=True, check=True).stdout


def milliseconds(**variables):
    start = time.perf_counter()
    output_of("-c", "pass", **variables)
    return (time.perf_counter() - start) * 1e3


def start_up_file():
    """Timed in a starting Python, since an environment without the file would differ in more than that."""
    code = """if True:
        import site, sys, time
        start = time.perf_counter()
        site.addpackage(sys.argv[1], "accel_shim.pth", set())
        print((time.perf_counter() - start) * 1e3)"""
    return float(output_of("-S", "-c", code, sysconfig.get_path("purelib")))


def main():
    compileall.compile_dir(Path(accel_shim.__file__).parent, quiet=1)  # as pip does for a wheel
    loaded = output_of("-c", "import sys; print(*sys.modules)", ACCEL_SHIM="1").decode().split()
    if "accel_shim.startup" not in loaded:
        sys.exit("The start-up file is not installed in this environment. Run `make bench`.")
    off = statistics.median(start_up_file() for _ in range(51))
    on = statistics.median(milliseconds(ACCEL_SHIM="1") - milliseconds() for _ in range(101))
    applied = [json.loads(output_of("-c", APPLY)) for _ in range(9)]
    took, grew, share = (statistics.median(each[unit] for each in applied) for unit in ("ms", "MB", "share"))
    cost = f"{took:.0f} ms ({share:.1%} of `import torch`), {grew:.1f} MB"
    growth = json.loads(output_of("-c", APPLY, "and a million calls"))["growth"]
    print("| What | Added | Also imports |\n|---|---:|---|")
    print(f"| Python's start, toggle off | {off:.2f} ms | |")
    print(f"| Python's start, toggle on | {on:.2f} ms | {', '.join({'torch', 'wrapt'} & set(loaded))} |")
    print(f"| `apply()` after `import torch` | {cost} | {', '.join(applied[0]['heavy'])} |")
    print(f"| A million wrapped calls | {growth:.2f} MB | |")


if __name__ == "__main__":
    main()
