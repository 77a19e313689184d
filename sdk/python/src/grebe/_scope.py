"""What may end a call early: its time-out, or the cancelling of the task that awaits it."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol, TypeVar

from grebe._errors import InvalidArgument


class Call(Protocol):
    def cancel(self) -> bool: ...


C = TypeVar("C", bound=Call)


class Canceller:
    """Any thread may cancel the call that is under way, and the attempts after it."""

    def __init__(self) -> None:
        self.cancelled = threading.Event()
        self._call: Call | None = None

    def watch(self, call: Call) -> None:
        self._call = call
        if self.cancelled.is_set():
            call.cancel()

    def cancel(self) -> None:
        self.cancelled.set()
        if call := self._call:
            call.cancel()


canceller: ContextVar[Canceller | None] = ContextVar("canceller", default=None)
_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)


@contextmanager
def within(seconds: float | None) -> Iterator[None]:
    if seconds is not None and not seconds > 0:
        raise InvalidArgument("a timeout is a number of seconds above 0, or None")
    token = _deadline.set(None if seconds is None else time.monotonic() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


def seconds_left() -> float | None:
    deadline = _deadline.get()
    return None if deadline is None else max(deadline - time.monotonic(), 0)


def has_ended() -> bool:
    current = canceller.get()
    return seconds_left() == 0 or (current is not None and current.cancelled.is_set())


def watched(call: C) -> C:
    if current := canceller.get():
        current.watch(call)
    return call
