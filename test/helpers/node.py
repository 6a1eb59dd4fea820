"""A real node, in its own process or in this one, and a client for it.

It is a pytest plugin, so that all tests of a process share one `live_node`.
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, sleep
from unittest.mock import patch

import pytest
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.parameter import Parameter, parameter_value_to_python

from oiparts_ros.demo import scene
from oiparts_ros.ros.camera import CameraPublisher
from oiparts_ros.ros.client import Client, connect
from oiparts_ros.ros.node import OIPartsNode
from oiparts_ros.ros.session import open_ros_context, spin_node
from oiparts_ros.tools.harness import run_node_process, use_private_domain

TIMEOUT_S = 90  # only a failing test waits this long
# The cheapest detector that segments the motorcycle: one DINOv2 pass on 100 patches, and no SAM.
FAST_SETTINGS = {"finder": "published", "tokens": 100, "refine": False}
SEAT_POSITION = (-0.14, -0.12, 2.41)  # in the optical frame of `scene.shot()`
SCRIPT_DIRECTORY = Path(__file__).parents[2] / "scripts"
_FRAME_PERIOD_S = 0.3


def wait_until(condition, period=0.02):
    """Polls `condition`, and returns its first truthy value."""
    deadline = monotonic() + TIMEOUT_S
    while not (value := condition()):
        assert monotonic() < deadline, f"the condition was still false after {TIMEOUT_S} s"
        sleep(period)
    return value


def publish_until(publish, condition):
    """Like `wait_until`, but meanwhile calls `publish` every `_FRAME_PERIOD_S`."""
    next_time = monotonic()

    def check_and_publish():
        nonlocal next_time
        if not (value := condition()) and monotonic() >= next_time:
            next_time = monotonic() + _FRAME_PERIOD_S
            publish()
        return value

    return wait_until(check_and_publish)


def call_while_publishing(publish, function, *arguments, **options):
    """Returns the result of `function`, which runs on another thread while `publish` is called."""
    with ThreadPoolExecutor() as pool:
        call = pool.submit(function, *arguments, **options)
        publish_until(publish, call.done)
    return call.result()


def find_seat(message):
    return next(part for part in message.parts if part.name == "seat")


def get_position(part):
    return part.pose.position.x, part.pose.position.y, part.pose.position.z


class MessageRecorder(list):
    def find_by_header(self, header):
        """The output for the frame with this header, or None. A MarkerArray's header is in its markers.

        Only the stamps are compared, because an output in `target_frame` has another frame_id.
        """
        return next(
            (each for each in self if getattr(each, "markers", [each])[0].header.stamp == header.stamp), None
        )


@dataclass
class NodeFixture:
    process: subprocess.Popen
    client: Client
    directory: Path  # holds the library, the exemplar directory and the log
    cleanup: ExitStack = field(default_factory=ExitStack)

    @property
    def log(self):
        return (self.directory / "node.log").read_text()

    def subscribe(self, topic):
        recorder = MessageRecorder()
        self.cleanup.enter_context(self.client.subscribe_output(topic, recorder.append))
        return recorder

    def create_camera(self, prefix="", **options):
        return self.cleanup.enter_context(CameraPublisher(self.client.node, prefix, **options))

    def teach_motorcycle(self):
        view = scene.exemplar()
        return self.client.teach(scene.NAME, view.rgb, view.labels, parts=view.parts, replace=True)

    def publish_until_outputs(self, publish, *recorders):
        """Calls `publish`, which returns a header, until every recorder has one same frame's output."""
        headers = []

        def find_outputs():
            outputs = ([recorder.find_by_header(header) for recorder in recorders] for header in headers)
            return next(filter(all, outputs), None)

        return publish_until(lambda: headers.append(publish()), find_outputs)

    def process_frame(self, publish, recorder):
        """Calls `publish` once, and returns that frame's output. The topics must be connected already."""
        header = publish()
        return wait_until(lambda: recorder.find_by_header(header))

    def wait_for_status(self, name, condition, publish=lambda: None):
        """The next diagnostic status `name` that meets `condition`, as a dict. Calls `publish` meanwhile."""
        diagnostics = self.subscribe("/diagnostics")

        def iterate_statuses():
            for status in (status for message in diagnostics for status in message.status):
                if status.name.endswith(f": {name}"):
                    values = {pair.key: pair.value for pair in status.values}
                    yield values | {"message": status.message, "level": ord(status.level)}

        return publish_until(publish, lambda: next(filter(condition, iterate_statuses()), None))

    def wait_until_unsubscribed(self, topic):
        wait_until(lambda: not self.client.node.count_subscribers(topic))

    def call(self, service_type, service, **fields):
        """Calls any service of the node, such as a lifecycle or parameter service."""
        client = self.client.node.create_client(service_type, f"{self.client.target}/{service}")
        wait_until(client.service_is_ready)
        return client.call(service_type.Request(**fields), TIMEOUT_S)

    def trigger_transitions(self, *labels):
        for label in labels:
            assert self.call(ChangeState, "change_state", transition=Transition(label=label)).success, label

    def get_parameter(self, name):
        return parameter_value_to_python(self.call(GetParameters, "get_parameters", names=[name]).values[0])

    def set_parameter(self, name, value):
        """Returns whether the node accepted `value`."""
        parameter = Parameter(name, value=value).to_parameter_msg()
        return self.call(SetParameters, "set_parameters", parameters=[parameter]).results[0].successful

    def override_parameter(self, name, value):
        """Sets a parameter until the end of the test."""
        self.cleanup.callback(self.set_parameter, name, self.get_parameter(name))
        assert self.set_parameter(name, value)


@contextmanager
def run_node_fixture(directory, ros_arguments=(), target="oiparts", **parameters):
    """Runs a node with `FAST_SETTINGS`. Meanwhile, child processes and new ROS contexts are in its domain."""
    (directory / "exemplars").mkdir(exist_ok=True)
    defaults = FAST_SETTINGS | {"library": directory / "library", "exemplar_dir": directory / "exemplars"}
    with (
        use_private_domain(),
        (directory / "node.log").open("ab") as log,
        run_node_process(ros_arguments, log=log, **defaults | parameters) as process,
        connect(target, timeout=4 * TIMEOUT_S) as client,  # the first call may wait for a download
    ):
        fixture = NodeFixture(process, client, directory)
        with fixture.cleanup:
            yield fixture


@contextmanager
def run_node_in_process(directory, **parameters):
    """Yields an unconfigured node of this process, with `FAST_SETTINGS`, and a `NodeFixture` for it."""
    parameters = FAST_SETTINGS | {"library": directory} | parameters
    arguments = [word for name, value in parameters.items() for word in ("-p", f"{name}:={value}")]
    with (
        # The runtimes' thread pools would inherit a lower priority, and keep it for all later tests.
        patch("oiparts_ros.ros.session._MODEL_NICENESS", 0),
        use_private_domain(),
        open_ros_context(["--ros-args", *arguments]) as context,
        spin_node(node := OIPartsNode(context)),
        connect(timeout=4 * TIMEOUT_S) as client,
        ExitStack() as cleanup,
    ):
        _wait_for_first_response(client)
        yield node, NodeFixture(None, client, directory, cleanup)


def _wait_for_first_response(client):
    """Within one process, a call can be lost while the two participants are still discovering each other."""
    service = client.node.create_client(GetState, f"{client.target}/get_state")

    def get_state():
        with suppress(TimeoutError):
            return service.service_is_ready() and service.call(GetState.Request(), 1)

    wait_until(get_state)


def run_oiparts(*arguments, **options):
    command = [sys.executable, "-m", "oiparts_ros", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=4 * TIMEOUT_S, **options)


@pytest.fixture(scope="session")
def _shared_node(tmp_path_factory):
    with run_node_fixture(tmp_path_factory.mktemp("node")) as fixture:
        fixture.teach_motorcycle()
        yield fixture


@pytest.fixture
def live_node(_shared_node, monkeypatch):
    """The session's node, with the motorcycle taught. Other objects are forgotten after each test."""
    # A node that a module started earlier or later may have changed the domain of new processes.
    monkeypatch.setenv("ROS_DOMAIN_ID", str(_shared_node.client.node.context.get_domain_id()))
    with _shared_node.cleanup:
        yield _shared_node
    for taught in _shared_node.client.list_objects():
        if taught.name != scene.NAME:
            _shared_node.client.forget(taught.name)
    print(_shared_node.log)  # shown when the test fails
