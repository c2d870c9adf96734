"""Whether a scan's time is linear in the number of files. Prints a Markdown table: `make bench`."""

import shutil
import tempfile
import time
from pathlib import Path

from accel_shim import vendors
from accel_shim.tools.scan import scan

SAMPLE = Path(__file__).parents[2] / "docs" / "example.py"


def seconds_for(count):
    with tempfile.TemporaryDirectory() as folder:
        for number in range(count):
            package = Path(folder, str(number // 100))
            package.mkdir(exist_ok=True)
            shutil.copy(SAMPLE, package / f"module_{number}.py")
        start = time.perf_counter()
        assert scan([Path(folder)], vendors.row("npu")).files == count
        return time.perf_counter() - start


if __name__ == "__main__":
    seconds_for(10)  # loads the patch records
    print("| Files | Seconds | ms a file |\n|---:|---:|---:|")
    for count in (1_000, 10_000):
        seconds = seconds_for(count)
        print(f"| {count:,} | {seconds:.1f} | {seconds / count * 1e3:.2f} |")
