"""Cooperative cancellation of work that is already running, which `Future.cancel` cannot stop."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

_cancel_event: ContextVar[Event | None] = ContextVar("cancel_event", default=None)


@contextmanager
def cancel_on(event: Event) -> Iterator[None]:
    """Inside the block, `raise_if_cancelled` raises on this thread once `event` is set."""
    token = _cancel_event.set(event)
    try:
        yield
    finally:
        _cancel_event.reset(token)


def raise_if_cancelled() -> None:
    if (event := _cancel_event.get()) and event.is_set():
        raise CancelledError
