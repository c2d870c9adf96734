"""HCCL between the processes of one host. Each message is a file, which its reader removes."""

import ctypes
import tempfile
import time
import uuid
from collections import Counter
from functools import reduce
from pathlib import Path

import torch

from ..calls import function, memory

TYPES = "int8 int16 int32 float16 float32 int64 uint64 uint8 uint16 uint32 float64 bfloat16"
DTYPES = [getattr(torch, name) for name in TYPES.split()]
OPERATIONS = (torch.add, torch.mul, torch.maximum, torch.minimum)
TIMEOUT = 120  # seconds
COMMUNICATORS = {}  # by handle


class Communicator:
    def __init__(self, name, rank, size):
        self.name, self.rank, self.ranks = name, rank, range(size)
        self.messages = Counter()

    def next_file(self, action, sender, receiver):
        self.messages[action, sender, receiver] += 1
        return Path(f"{self.name}-{sender}-{receiver}-{self.messages[action, sender, receiver]}")

    def send(self, tensor, receiver):
        file = self.next_file("send", self.rank, receiver)
        unfinished = file.with_suffix(".part")
        unfinished.write_bytes(ctypes.string_at(tensor.data_ptr(), tensor.nbytes))
        unfinished.rename(file)

    def receive(self, into, sender):
        file, deadline = self.next_file("receive", sender, self.rank), time.monotonic() + TIMEOUT
        while not file.exists():
            if time.monotonic() > deadline:
                raise TimeoutError(f"rank {sender} sent nothing to rank {self.rank}")
            time.sleep(0.002)
        data = file.read_bytes()
        file.unlink()
        if len(data) != into.nbytes:
            raise ValueError(f"rank {sender} sent {len(data)} bytes, and rank {self.rank} expects {into.nbytes}")
        ctypes.memmove(into.data_ptr(), data, len(data))
        return into

    def exchange(self, parts, into=None):
        """Send each rank its part, and return the part that each rank sent here."""
        for rank in self.ranks:
            self.send(parts[rank], rank)
        into = [torch.empty_like(part) for part in parts] if into is None else into
        return [self.receive(into[rank], rank) for rank in self.ranks]

    def gather(self, tensor):
        return self.exchange([tensor for _ in self.ranks])

    def rows(self, address, count, code):
        return memory(address, count * len(self.ranks), DTYPES[code]).view(len(self.ranks), count)

    def uneven_rows(self, address, counts, starts, code):
        counts, starts = (memory(each, len(self.ranks), torch.int64).tolist() for each in (counts, starts))
        size = DTYPES[code].itemsize
        return [buffer(address + start * size, count, code) for count, start in zip(counts, starts, strict=True)]


def buffer(address, count, code):
    return memory(address, count, DTYPES[code])


def collective(name, signature):
    """The communicator is CANN's last parameter before the stream, and our first."""

    def declare(compute):
        function(f"Hccl{name}", f"{signature} int64")(lambda *words: compute(COMMUNICATORS[words[-1]], *words[:-1]))

    return declare


@function("HcclGetRootInfo", "int64")
def new_name(address):
    name = bytes(Path(tempfile.gettempdir(), f"hccl-{uuid.uuid4().hex}")) + b"\0"
    ctypes.memmove(address, name, len(name))


@function("HcclCommInitRootInfoConfig", "int32 str int32 - int64")
@function("HcclCommInitRootInfo", "int32 str int32 int64")
def join(size, name, rank, address):
    ctypes.c_int64.from_address(address).value = handle = len(COMMUNICATORS) + 1
    COMMUNICATORS[handle] = Communicator(name, rank, size)


@collective("Send", "int64 int64 int32 int32")
def send(group, address, count, code, receiver):
    group.send(buffer(address, count, code), receiver)


@collective("Recv", "int64 int64 int32 int32")
def receive(group, address, count, code, sender):
    group.receive(buffer(address, count, code), sender)


@collective("Broadcast", "int64 int64 int32 int32")
def broadcast(group, address, count, code, root):
    data = buffer(address, count, code)
    data.copy_(group.gather(data)[root])


@collective("AllReduce", "int64 int64 int64 int32 int32")
def all_reduce(group, source, out, count, code, operation):
    buffer(out, count, code).copy_(reduce(OPERATIONS[operation], group.gather(buffer(source, count, code))))


@collective("Reduce", "int64 int64 int64 int32 int32 int32")
def reduce_to_root(group, source, out, count, code, operation, root):
    parts = group.gather(buffer(source, count, code))
    if group.rank == root:
        buffer(out, count, code).copy_(reduce(OPERATIONS[operation], parts))


@collective("ReduceScatter", "int64 int64 int64 int32 int32")
def reduce_scatter(group, source, out, count, code, operation):
    buffer(out, count, code).copy_(reduce(OPERATIONS[operation], group.exchange(group.rows(source, count, code))))


@collective("AllGather", "int64 int64 int64 int32")
def all_gather(group, source, out, count, code):
    group.rows(out, count, code).copy_(torch.stack(group.gather(buffer(source, count, code))))


@collective("Scatter", "int64 int64 int64 int32 int32")
def scatter(group, source, out, count, code, root):
    if group.rank == root:
        for rank, row in enumerate(group.rows(source, count, code)):
            group.send(row, rank)
    group.receive(buffer(out, count, code), root)


@collective("AlltoAll", "int64 int64 int32 int64 - -")
def all_to_all(group, source, count, code, out):
    group.exchange(group.rows(source, count, code), group.rows(out, count, code))


@collective("AlltoAllV", "int64 int64 int64 int32 int64 int64 int64 int32")
def all_to_all_uneven(group, *words):
    group.exchange(group.uneven_rows(*words[:4]), group.uneven_rows(*words[4:]))
