"""A job on two nodes, each a network namespace. It needs root and iproute2, so only `make test-nodes` runs it."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.launchers import assert_two_ranks_trained
from support.processes import TESTS, run

NODES = [f"accel-shim-{os.getpid()}-{node}" for node in range(2)]
ADDRESSES = ["192.0.2.1", "192.0.2.2"]


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


@pytest.fixture
def two_nodes(request):
    for node in NODES:
        ip(f"netns add {node}")
        request.addfinalizer(lambda node=node: ip(f"netns delete {node}"))
    ip(f"-n {NODES[0]} link add wire type veth peer name wire netns {NODES[1]}")
    for node, address in zip(NODES, ADDRESSES, strict=True):
        ip(f"-n {node} address add {address}/24 dev wire")
        ip(f"-n {node} link set wire up")
        ip(f"-n {node} link set lo up")


@pytest.mark.parametrize("machine", ["cpu", "npu"])
def test_two_nodes_train_one_model(two_nodes, machine):
    def on_node(rank):
        launch = ["--nnodes=2", f"--node_rank={rank}", f"--master_addr={ADDRESSES[0]}", "--master_port=29500"]
        job = sys.executable, "-m", "torch.distributed.run", *launch, TESTS / "distributed" / "scripts" / "train.py"
        return run("ip", "netns", "exec", NODES[rank], *job, machine=machine, GLOO_SOCKET_IFNAME="wire").stdout

    with ThreadPoolExecutor() as pool:
        assert_two_ranks_trained("".join(pool.map(on_node, range(2))), machine, cards=(0, 0))
