"""/diagnostics: one status for the model and its library, and one for each camera."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from oiparts_ros.ros.engine import Engine
from oiparts_ros.ros.interfaces import create_publisher
from oiparts_ros.ros.stream import CameraStream


@dataclass(frozen=True)
class _ComponentStatus:
    """An empty string stands for no warning or error."""

    name: str
    ok_message: str
    values: dict[str, str] = field(default_factory=dict)
    persistent_warnings: tuple[str, ...] = ()  # each is logged when it first appears
    recent_warning: str = ""  # `StreamStatistics` has logged these two
    recent_error: str = ""


class DiagnosticsPublisher:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = create_publisher(node, "diagnostic_msgs/msg/DiagnosticArray", "/diagnostics", 10)
        self._logged_warnings: set[str] = set()

    def publish_status(self, engine: Engine | None) -> None:
        """`engine` is None while the node is unconfigured."""
        statuses = list(_collect_statuses(engine))
        warnings = {text for status in statuses for text in status.persistent_warnings if text}
        for text in sorted(warnings - self._logged_warnings):
            self._node.get_logger().warning(text)
        self._logged_warnings = warnings
        message = DiagnosticArray(status=[self._create_status_message(status) for status in statuses])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)

    def _create_status_message(self, status: _ComponentStatus) -> DiagnosticStatus:
        texts = (status.recent_error, *status.persistent_warnings, status.recent_warning)
        message = " | ".join(filter(None, texts))
        level = DiagnosticStatus.WARN if message else DiagnosticStatus.OK
        node_name = self._node.get_fully_qualified_name()
        return DiagnosticStatus(
            level=DiagnosticStatus.ERROR if status.recent_error else level,
            name=f"{node_name.lstrip('/')}: {status.name}",
            hardware_id=node_name,
            message=message or status.ok_message,
            values=[KeyValue(key=key, value=value) for key, value in status.values.items()],
        )


def _collect_statuses(engine: Engine | None) -> Iterator[_ComponentStatus]:
    if engine is None:
        yield _ComponentStatus("model", "unconfigured")
        return
    segmenter, catalog = engine.segmenter, engine.segmenter.catalog
    values = segmenter.facts | {
        "library": engine.get_options().library,
        "objects": str(len(catalog.objects)),
        "revision": str(catalog.revision),
    }
    warnings = segmenter.library_faults + segmenter.device_faults
    if not catalog.objects:
        warnings += ("nothing is taught yet; waiting for `oiparts teach` or ~/teach",)
    if unknown_names := sorted(set(segmenter.active_objects or ()) - catalog.objects.keys()):
        warnings += (f"active_objects names objects that are not taught: {', '.join(unknown_names)}",)
    yield _ComponentStatus("model", "active" if engine.is_active else "inactive", values, warnings)
    if engine.is_active:
        yield from map(_get_camera_status, engine.streams)


def _get_camera_status(stream: CameraStream) -> _ComponentStatus:
    subscriber, statistics = stream.subscriber, stream.statistics
    values = {
        "camera": stream.camera,
        "topic": subscriber.image.topic,
        "bit_depth": str(subscriber.decoder.bit_depth),
    }
    return _ComponentStatus(
        f"camera {stream.camera}".strip(),
        "running" if subscriber.image.is_subscribed else "idle: no output has a subscriber",
        values | statistics.get_diagnostic_values(),
        persistent_warnings=stream.get_warnings(),
        recent_warning=statistics.get_recent_error("without_depth"),
        recent_error=statistics.get_recent_error("failed"),
    )
