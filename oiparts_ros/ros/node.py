"""The lifecycle node and its process entry point. `Engine` holds the configured state."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Sequence
from queue import SimpleQueue
from typing import Any

import cv2
from rcl_interfaces.msg import SetParametersResult
from rclpy.clock import Clock
from rclpy.clock_type import ClockType
from rclpy.context import Context
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter

from oiparts_ros.errors import InputError, UnavailableError, format_error
from oiparts_ros.ros.diagnostics import DiagnosticsPublisher
from oiparts_ros.ros.engine import Engine
from oiparts_ros.ros.find_part import FindPartServer
from oiparts_ros.ros.interfaces import NODE_NAME
from oiparts_ros.ros.parameters import LIVE_PARAMETERS, NodeOptions, declare_parameters
from oiparts_ros.ros.services import ServiceHandlers, ServiceServers
from oiparts_ros.ros.session import open_ros_context, spin_node, use_default_dds_profile
from oiparts_ros.ros.statistics import format_traceback
from oiparts_ros.settings import Settings, validate_model

# Matched events update the subscriptions at once. This timer covers what has no event: the subscribers of
# the mask topics, and the publishers and QoS of an input topic to which the node is not subscribed.
_GRAPH_POLL_PERIOD = 1.0  # seconds
_DIAGNOSTICS_PERIOD = 1.0  # seconds
_SHUTDOWN_TIMEOUT = 4.0  # seconds; ros2 launch escalates its signal after 5
_GIL_SWITCH_INTERVAL = 0.0005  # seconds
_SUCCESS = TransitionCallbackReturn.SUCCESS


class OIPartsNode(LifecycleNode):
    def __init__(self, context: Context) -> None:
        with use_default_dds_profile():
            super().__init__(NODE_NAME, context=context)
        self._engine: Engine | None = None
        self._service_servers = ServiceServers(self)
        self._find_part_server = FindPartServer(self, lambda: self._engine)
        self.settings, self.options = declare_parameters(self)  # may raise, and then `destroy_node` runs
        self._diagnostics = DiagnosticsPublisher(self)
        self.add_pre_set_parameters_callback(_replace_empty_list)
        self.add_on_set_parameters_callback(self._validate_parameters)
        self.add_post_set_parameters_callback(self._apply_parameters)
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)  # advances while simulated time is paused
        self.create_timer(_GRAPH_POLL_PERIOD, self._update_subscriptions, clock=steady_clock)
        self.create_timer(
            _DIAGNOSTICS_PERIOD, lambda: self._diagnostics.publish_status(self._engine), clock=steady_clock
        )

    def run_autostart(self) -> None:
        """Configures and activates the node, unless the `autostart` parameter is false."""
        if not self.options.autostart:
            return
        for transition in (self.trigger_configure, self.trigger_activate):
            if transition() != _SUCCESS:
                raise UnavailableError("the node could not start; the cause is in the log above")

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.get_logger().info(f"loading the {self.settings.preset} preset")
        try:
            self._engine = Engine(self, self.settings, lambda: self.options, self._update_subscriptions)
            self._service_servers.set_handlers(ServiceHandlers(self._engine))
        except Exception as error:  # rclpy would swallow it
            self._release_engine()
            self.get_logger().error(f"{format_error(error)}{format_traceback(error)}")
            return TransitionCallbackReturn.FAILURE
        return _SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        assert self._engine
        self._engine.activate()
        segmenter = self._engine.segmenter
        topics = ", ".join(stream.subscriber.image.topic for stream in self._engine.streams)
        self.get_logger().info(
            f"active on {segmenter.device} ({segmenter.precision}); images: {topics}; "
            f"objects in {self.options.library}: {', '.join(segmenter.catalog.objects) or 'none'}"
        )
        return _SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        assert self._engine
        self._engine.deactivate()
        return _SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._release_engine()
        gc.collect()  # the streams and the model refer to each other
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()
        return _SUCCESS

    on_shutdown = on_error = on_cleanup

    def destroy_node(self) -> None:
        self._release_engine()
        self._find_part_server.destroy()
        super().destroy_node()

    def _release_engine(self) -> None:
        self._service_servers.set_handlers(None)
        if self._engine:
            self._engine.close()
        self._engine = None

    def _update_subscriptions(self) -> None:
        if self._engine:
            self._engine.update_subscriptions()

    def _validate_parameters(self, parameters: "list[Parameter[Any]]") -> SetParametersResult:
        try:
            self._parse_live_values(parameters)
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _apply_parameters(self, parameters: "list[Parameter[Any]]") -> None:
        # Other threads declare QoS parameters, and must not overwrite a concurrent change.
        if not _select_live_values(parameters):
            return
        self.settings, self.options = self._parse_live_values(parameters)
        if self._engine:
            self._engine.segmenter.min_evidence = self.settings.min_evidence
            self._engine.segmenter.select_objects(self.options.active_objects or None, allow_unknown=True)

    def _parse_live_values(self, parameters: "list[Parameter[Any]]") -> tuple[Settings, NodeOptions]:
        """The settings and options with `parameters` applied. rclpy's own checks let NaN and None pass."""
        values = _select_live_values(parameters)
        settings, options = (
            validate_model(type(model), "parameter", {key: values.get(key, old) for key, old in model})
            for model in (self.settings, self.options)
        )
        assert isinstance(settings, Settings)
        assert isinstance(options, NodeOptions)
        if self._engine:
            for name in set(options.active_objects) - set(self.options.active_objects):
                self._engine.segmenter.catalog.get(name)
        return settings, options


def run_node(arguments: Sequence[str]) -> None:
    """Runs the node with these ROS arguments until SIGINT or SIGTERM."""
    # A frame's many short steps must not wait for the model's thread, which yields the GIL every 5 ms.
    sys.setswitchinterval(_GIL_SWITCH_INTERVAL)
    cv2.setNumThreads(1)  # its images are small, and the model occupies the other cores
    exit_events: SimpleQueue[object] = SimpleQueue()  # unlike an Event, safe inside a signal handler
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: exit_events.put(None))
    with (
        open_ros_context(arguments) as context,
        spin_node(node := OIPartsNode(context), node.run_autostart) as spin_result,
    ):
        spin_result.add_done_callback(exit_events.put)
        if exit_events.get() is None:
            # A model's download or loading cannot be interrupted. The library survives an exit at any moment.
            watchdog = threading.Timer(_SHUTDOWN_TIMEOUT, os._exit, [0])
            watchdog.daemon = True
            watchdog.start()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_IGN)  # a launch file repeats the terminal's Ctrl-C


def _replace_empty_list(parameters: "list[Parameter[Any]]") -> "list[Parameter[Any]]":
    """An empty list can arrive as an unset value, which would undeclare the parameter."""
    return [
        Parameter(each.name, value=[""]) if each.name == "active_objects" and not each.value else each
        for each in parameters
    ]


def _select_live_values(parameters: "list[Parameter[Any]]") -> dict[str, Any]:
    return {parameter.name: parameter.value for parameter in parameters if parameter.name in LIVE_PARAMETERS}
