"""Compiles the stub for a torch_npu: python -m cann_stub.build PLUGIN_FOLDER CANN_FOLDER

Each CANN function comes from csrc/, from kernels/, or else from here: it then either does nothing, or reports that it
is not computed. The names of those are read from the plugin's libraries.
"""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

from .kernels import FUNCTIONS

SOURCES = Path(__file__).with_name("csrc")
# Each is a link to one file, which the loader therefore maps once: they share their state.
LIBRARIES = (
    "acl_op_compiler acl_tdt_channel ascend_hal ascendcl ge_runner graph hccl hcomm msprofiler mspti nnopbase opapi"
)
FOLDERS = "compiler lib64 opp runtime"  # the plugin checks that a CANN installation has these

LINKED = re.compile(r"(acl|rt[A-Z]|Hccl|Msprof|_ZNK?2ge)\w+")
LOOKED_UP = re.compile(rb"\0((?:acl(?:nn|rt|op|mdl|prof)?|Hccl)[A-Z]\w+)(?=\0)")
MOVES_DATA = re.compile(r"Hccl(All|Send|Recv|Batch|Reduce|Scatter)\w*")
# The plugin first plans a kernel and then launches it. The stub does all the work in the first call.
PLANNER = "GetWorkspaceSize"


def wanted(plugin):
    """The CANN functions that the plugin links to, or may look up by name."""
    command = ["nm", "--just-symbols", "--dynamic", "--undefined-only", *plugin.glob("lib/*.so")]
    names = set(filter(LINKED.fullmatch, subprocess.check_output(command, text=True).split()))
    names |= {name.decode() for name in LOOKED_UP.findall((plugin / "lib/libtorch_npu.so").read_bytes())}
    # The linker may keep only the longer name of a pair, and the plugin may join the two parts at run time.
    kernels = {name.removesuffix(PLANNER) for name in names if name.startswith("aclnn") or name.endswith(PLANNER)}
    return names | kernels | {name + PLANNER for name in kernels}


def in_python(symbol, name):
    types = [kind if kind in ("double", "float") else "int64_t" for kind in FUNCTIONS[name].signature]
    parameters = ", ".join(f"{each} p{number}" for number, each in enumerate(types))
    words = ", ".join(f"{{.{'integer' if each == 'int64_t' else 'real'} = p{n}}}" for n, each in enumerate(types))
    return f'int {symbol}({parameters}) {{ return call_python("{name}", (Word[]){{{words}}}); }}'


def definition(symbol):
    name = symbol.removesuffix(PLANNER)
    if name != symbol or name.startswith("Hccl"):
        if name in FUNCTIONS:
            return in_python(symbol, name)
        if name != symbol or MOVES_DATA.fullmatch(name):
            return f'int {symbol}(void) {{ return not_computed("{name}"); }}'
    # Weak, so that a definition in csrc/ wins.
    body = "any_handle" if re.match(r"acl(op|prof)?Create", name) else "succeed"
    return f'long {symbol}(void) __attribute__((weak, alias("{body}")));'


def build(plugin, home):
    for folder in FOLDERS.split():
        (home / folder).mkdir(parents=True)
    generated, library = home / "generated.c", home / "lib64/libcann_stub.so"
    lines = ['#include "stub.h"', "static long succeed(void) { return OK; }"]
    lines += ["static long any_handle(void) { return (long)any_handle; }", *map(definition, sorted(wanted(plugin)))]
    generated.write_text("\n".join(lines))
    options = ["-shared", "-fPIC", "-pthread", f"-I{SOURCES}", f"-I{sysconfig.get_path('include')}", "-o", library]
    subprocess.run([os.environ.get("CC", "cc"), generated, *SOURCES.glob("*.c"), *options], check=True)
    for name in LIBRARIES.split():
        library.with_name(f"lib{name}.so").symlink_to(library.name)


if __name__ == "__main__":
    build(*map(Path, sys.argv[1:]))
