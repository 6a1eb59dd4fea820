"""Per-stage timing of a frame, recorded only inside `record_stages`."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter

_durations: ContextVar[defaultdict[str, float] | None] = ContextVar("durations", default=None)


@contextmanager
def record_stages() -> Iterator[dict[str, float]]:
    """Yields the seconds by stage name, summed over the stages that this thread runs inside the block."""
    durations: defaultdict[str, float] = defaultdict(float)
    token = _durations.set(durations)
    try:
        yield durations
    finally:
        _durations.reset(token)


@contextmanager
def profile_stage(name: str) -> Iterator[None]:
    """Adds the block's duration to the stage `name`. Nested stages would be counted twice."""
    start_time = perf_counter()
    yield
    if (durations := _durations.get()) is not None:
        durations[name] += perf_counter() - start_time
