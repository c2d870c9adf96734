"""Streams and events. Work is synchronous, so a stream is only an identity and an event only a time."""

import sys
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch

from .runtime import DEVICE_TYPE, index_of, native


class Stream(torch.Stream):
    def __new__(cls, device: Any = None, priority: int = 0, **kwargs: Any) -> "Stream":
        native.start()
        create: Any = super().__new__
        if "stream_id" in kwargs:
            return create(cls, **kwargs)
        return create(cls, torch.device(DEVICE_TYPE, index_of(device)), priority=priority)

    def wait_event(self, event: torch.Event) -> None:
        event.wait(self)

    def record_event(self, event: torch.Event | None = None) -> torch.Event:
        event = Event() if event is None else event
        event.record(self)
        return event


setattr(Stream, f"{DEVICE_TYPE}_stream", property(attrgetter("stream_id")))


class Event(torch.Event):
    _clock: torch.Event

    def __new__(cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> "Event":
        self = super().__new__(
            cls, DEVICE_TYPE, enable_timing=enable_timing, blocking=blocking, interprocess=interprocess
        )
        self._clock = torch._C.Event(DEVICE_TYPE, enable_timing=enable_timing)  # elapsed_time refuses subclasses
        return self

    def record(self, stream: torch.Stream | None = None) -> None:
        stream = current_stream() if stream is None else stream
        super().record(stream)
        self._clock.record(stream)

    def wait(self, stream: torch.Stream | None = None) -> None:
        super().wait(current_stream() if stream is None else stream)

    def elapsed_time(self, end_event: Any) -> float:
        if not (self.event_id and end_event.event_id):
            raise RuntimeError("Both events must be recorded before calculating elapsed time.")
        return self._clock.elapsed_time(end_event._clock)


setattr(Event, f"{DEVICE_TYPE}_event", property(attrgetter("event_id")))


def current_stream(device: Any = None) -> Stream:
    current = torch._C._accelerator_getStream(index_of(device))
    return Stream(stream_id=current.stream_id, device_index=current.device_index, device_type=current.device_type)


def default_stream(device: Any = None) -> Stream:
    current = current_stream(device)
    return Stream(stream_id=0, device_index=current.device_index, device_type=current.device_type)


def set_stream(stream: torch.Stream | None) -> None:
    if stream is not None:
        torch._C._accelerator_setStream(stream)


class StreamContext:
    def __init__(self, stream: torch.Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        if self.stream is not None:
            _eagerly(self._switch)

    def __exit__(self, *exception: object) -> None:
        if self.stream is not None:
            _eagerly(self._restore)

    def _switch(self) -> None:
        # Setting a stream also selects its card, so the current card's stream is restored last.
        self._earlier = current_stream(self.stream and self.stream.device), current_stream()
        set_stream(self.stream)

    def _restore(self) -> None:
        for earlier in self._earlier:
            set_stream(earlier)


def _eagerly(step: Callable[[], None]) -> None:
    """Vendors teach dynamo their stream blocks. Traced as plain code, one would leave its stream current."""
    (torch.compiler.disable(step) if "torch._dynamo" in sys.modules else step)()


def stream(stream: torch.Stream | None) -> StreamContext:
    return StreamContext(stream)
