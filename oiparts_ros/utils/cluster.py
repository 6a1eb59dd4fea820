"""An ordered map that runs in this process or on a Dask cluster."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from oiparts_ros.errors import UnavailableError

CONNECT_TIMEOUT_S = 10
WORKER_TIMEOUT_S = 60
_MAX_PENDING_TASKS = 64  # bounds the results that wait for an earlier one; raised for large clusters

# State of a worker process: the function of the latest run. It holds a model, so calls are serialized.
_functions_by_run_id: dict[str, Callable[[Any], Any]] = {}
_worker_lock = threading.Lock()


def map_ordered[Item, Output](
    create_function: Callable[[], Callable[[Item], Output]],
    items: Iterable[Item],
    scheduler: str | None = None,
) -> Generator[Output]:
    """Yields `map(create_function(), items)`.

    Args:
        create_function: called once in each process that gets an item.
        items: consumed lazily.
        scheduler: the address of a Dask scheduler, or None to run in this process. With a scheduler,
            `create_function` and the items must be picklable, and an item is retried if its worker dies.
    """
    if scheduler is None:
        yield from map(create_function(), items)
        return
    with _connect_client(scheduler) as client:
        run_id, max_pending = uuid4().hex, max(_MAX_PENDING_TASKS, 2 * len(client.nthreads()))
        pending: deque[Any] = deque()
        for index, item in enumerate(items):
            key = f"oiparts-{run_id}-{index}"
            pending.append(client.submit(_run_task, run_id, create_function, item, key=key, priority=-index))
            if len(pending) >= max_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _run_task(run_id: str, create_function: Callable[[], Callable[[Any], Any]], item: Any) -> Any:
    with _worker_lock:
        if run_id not in _functions_by_run_id:
            _functions_by_run_id.clear()
            _functions_by_run_id[run_id] = create_function()
        return _functions_by_run_id[run_id](item)


@contextmanager
def _connect_client(scheduler: str) -> Generator[Any]:
    try:
        from distributed import Client, KilledWorker
        from distributed.client import FutureCancelledError
    except ImportError:
        raise UnavailableError('--scheduler needs Dask: pip install "oiparts-ros[cluster]"') from None
    try:
        client = Client(scheduler, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UnavailableError(
            f"cannot connect to a Dask scheduler at {scheduler!r} ({error}); start one with `dask scheduler`"
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_TIMEOUT_S)
        except TimeoutError:
            raise UnavailableError(f"the cluster has no worker; run `dask worker {scheduler}`") from None
        try:
            yield client
        except (KilledWorker, FutureCancelledError) as error:
            raise UnavailableError(f"the cluster aborted a task: {error}") from None
