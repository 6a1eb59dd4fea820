"""Context managers that own the lifetimes of ROS contexts, nodes and executors."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

from rclpy import task
from rclpy.context import Context
from rclpy.executors import SingleThreadedExecutor
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node

from oiparts_ros.errors import InputError

PROFILE_PATH = Path(__file__).with_name("fastdds_large_images.xml")
_FASTDDS_3_VARIABLE = "FASTDDS_DEFAULT_PROFILES_FILE"
_FASTDDS_2_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE"  # Jazzy reads only this one; Lyrical warns about it
_USER_VARIABLES = (_FASTDDS_3_VARIABLE, _FASTDDS_2_VARIABLE, "FASTDDS_BUILTIN_TRANSPORTS", "ROS2_EASY_MODE")
_USER_FILES = ("DEFAULT_FASTDDS_PROFILES.xml", "DEFAULT_FASTRTPS_PROFILES.xml")  # in the working directory

_MODEL_NICENESS = 5
LOSSY_CAMERA_ADVICE = (
    "the camera publishes best effort, which loses large frames; make it reliable, or start it with "
    f"{_FASTDDS_3_VARIABLE} ({_FASTDDS_2_VARIABLE} on Jazzy and Humble) set to a copy of {PROFILE_PATH}"
)

_ARGUMENT_ERRORS = (
    rclpy_implementation.RCLError,
    rclpy_implementation.RCLInvalidROSArgsError,
    rclpy_implementation.UnknownROSArgsError,
)


@contextmanager
def use_default_dds_profile() -> Iterator[None]:
    """Create nodes inside this block. Fast DDS reads its profile once, for the first node of a process.

    The environment is restored afterwards, so that child processes do not treat it as a user setting.
    """
    if any(map(os.environ.get, _USER_VARIABLES)) or any(Path(name).exists() for name in _USER_FILES):
        yield
        return
    variable = _FASTDDS_2_VARIABLE if os.environ.get("ROS_DISTRO") == "jazzy" else _FASTDDS_3_VARIABLE
    os.environ[variable] = str(PROFILE_PATH)
    try:
        yield
    finally:
        os.environ.pop(variable, None)


@contextmanager
def open_ros_context(arguments: Sequence[str] = (), domain: int | None = None) -> Iterator[Context]:
    """Yields a new context that installs no signal handlers. `arguments` are ROS command-line arguments."""
    context = Context()
    try:
        context.init(["oiparts", *arguments], domain_id=domain)
    except _ARGUMENT_ERRORS as error:
        raise InputError(
            f"ROS cannot start with {' '.join(arguments) or 'this environment'}: {error}"
        ) from None
    try:
        yield context
    finally:
        context.try_shutdown()


@contextmanager
def spin_node(node: Node, initialize: Callable[[], None] = lambda: None) -> Iterator[Future[None]]:
    """Runs `initialize` and then the node's callbacks on one thread, and destroys the node on exit.

    Yields a future that completes when that thread ends, with the exception that ended it, if any.
    """
    executor = SingleThreadedExecutor(context=node.context)
    executor.add_node(node)
    stop_requested = threading.Event()
    spin_result: Future[None] = Future()

    def spin_executor() -> None:
        try:
            initialize()
            while not stop_requested.is_set():
                executor.spin_once()
        except Exception as error:
            spin_result.set_exception(error)
        else:
            spin_result.set_result(None)

    thread = threading.Thread(target=spin_executor, name="executor", daemon=True)
    thread.start()
    try:
        yield spin_result
    finally:
        executor.create_task(stop_requested.set)
        thread.join()
        node.destroy_node()
        executor.shutdown()
    spin_result.result()


@contextmanager
def open_helper_node(role: str, arguments: Sequence[str] = (), domain: int | None = None) -> Iterator[Node]:
    """A spinning node without parameter services, for clients, demos and tests."""
    with open_ros_context(arguments, domain) as context:
        with use_default_dds_profile():
            node = Node(f"oiparts_{role}_{os.getpid()}", context=context, start_parameter_services=False)
        with spin_node(node):
            yield node


async def run_in_thread[T](node: Node, job: Future[T]) -> T:
    """Awaits `job` in a callback of `node`, whose executor goes on with other callbacks meanwhile."""
    executor = node.executor
    assert executor
    done: task.Future[None] = task.Future(executor=executor)
    job.add_done_callback(lambda _: done.set_result(None))
    # The executor resumes a coroutine only when it wakes, so this callback must be the second.
    job.add_done_callback(lambda _: executor.wake())
    await done
    return job.result()


def lower_thread_priority() -> None:
    """Lets the frames' threads run before this one, and before the model's threads that it starts."""
    if sys.platform == "linux":  # elsewhere a priority applies to the whole process
        process_priority = os.getpriority(os.PRIO_PROCESS, os.getpid())
        os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), process_priority + _MODEL_NICENESS)
