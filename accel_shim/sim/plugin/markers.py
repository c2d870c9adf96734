"""The vendors' analogue of nvtx. With no vendor tool to report to, its ranges appear in torch.profiler."""

import contextlib
import itertools
import threading
from collections.abc import Iterator
from typing import Any

from torch.autograd.profiler import record_function


class _Pushed(threading.local):
    def __init__(self) -> None:
        self.ids: list[int] = []


_pushed = _Pushed()
_open: dict[int, record_function] = {}
_ids = itertools.count(1)


def range_start(msg: str) -> int:
    range_id = next(_ids)
    _open[range_id] = record_function(msg).__enter__()
    return range_id


def range_end(range_id: int) -> None:
    if range_id in _open:
        _open.pop(range_id).__exit__(None, None, None)


def range_push(msg: str) -> int:
    _pushed.ids.append(range_start(msg))
    return len(_pushed.ids) - 1


def range_pop() -> int:
    if not _pushed.ids:
        return -1
    range_end(_pushed.ids.pop())
    return len(_pushed.ids)


def mark(msg: str) -> None:
    range_end(range_start(msg))


@contextlib.contextmanager
def range(msg: str, *args: Any, **kwargs: Any) -> Iterator[None]:
    with record_function(msg.format(*args, **kwargs)):
        yield
