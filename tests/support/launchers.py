"""Jobs of two ranks, on loopback."""

import socket
import sys

from .processes import run

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": 1}


def torchrun(*arguments, **options):
    launch = ["--nproc_per_node=2", "--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0", "--local_addr=127.0.0.1"]
    return run(sys.executable, "-m", "torch.distributed.run", *launch, *arguments, **LOOPBACK | options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
