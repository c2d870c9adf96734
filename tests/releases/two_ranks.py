"""Starts a script of scripts/ as two ranks, on loopback."""

import sys
from pathlib import Path

from support.processes import run


def torchrun(script, *arguments, **options):
    launch = ["--nproc_per_node=2", "--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0", "--local_addr=127.0.0.1"]
    script = Path(__file__).parent / "scripts" / script
    command = [sys.executable, "-m", "torch.distributed.run", *launch, script, *arguments]
    return run(*command, GLOO_SOCKET_IFNAME="lo", HF_HUB_OFFLINE=1, **options)
