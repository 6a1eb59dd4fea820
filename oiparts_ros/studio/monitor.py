"""Monitors whether the node is reachable, and holds its diagnostics."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from time import monotonic, sleep

from oiparts_ros.errors import UnavailableError
from oiparts_ros.messages.factory import Message
from oiparts_ros.ros.client import DISCOVERY_TIMEOUT, Client

NODE_UNREACHABLE = "node_unreachable"  # an error code

# The node publishes diagnostics every second. DDS takes far longer than this to detect a killed node.
_DIAGNOSTICS_TIMEOUT_S = 5.0
_DISCOVERY_POLL_PERIOD_S = 0.05
_LEVEL_NAMES = ("ok", "warning", "error", "error")  # indexed by DiagnosticStatus.level


@dataclass(frozen=True)
class DiagnosticReport:
    """One DiagnosticStatus, as it is sent to the page."""

    camera: str | None  # None for the model's status, and empty for a node's only camera
    level: str
    message: str
    values: dict[str, str]


class NodeMonitor:
    """Holds the latest /diagnostics statuses of the target of `client`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._latest: tuple[float, list[DiagnosticReport]] = (-inf, [])
        self._discovery_deadline = monotonic() + DISCOVERY_TIMEOUT

    def on_diagnostics(self, message: Message) -> None:
        if statuses := [status for status in message.status if status.hardware_id == self._client.target]:
            self._latest = monotonic(), list(map(_parse_status, statuses))
            if self._client.is_available:
                self._discovery_deadline = -inf

    @property
    def reports(self) -> list[DiagnosticReport]:
        """Empty while the node is unreachable: its services are gone, or its diagnostics have timed out."""
        receive_time, reports = self._latest
        is_recent = monotonic() - receive_time < _DIAGNOSTICS_TIMEOUT_S
        return reports if is_recent and self._client.is_available else []

    def get_camera_values(self, camera: str) -> dict[str, str]:
        """Returns the diagnostic values of `camera`, such as `topic` and `bit_depth`; empty if unknown."""
        return next((report.values for report in self.reports if report.camera == camera), {})

    def describe_outage(self) -> str:
        """Explains why there are no `reports`."""
        if self._client.is_available:
            return f"{self._client.target} sends no diagnostics; it may be loading its model, or have stopped"
        return self._client.describe_absence()

    def require_node(self) -> Iterator[None]:
        """A dependency of the routes that call the node: during an outage, they fail without waiting for it.

        Only a studio that has just started waits, for DDS discovery.
        """
        while not self.reports and monotonic() < self._discovery_deadline:
            sleep(_DISCOVERY_POLL_PERIOD_S)
        self._check_reachable()
        try:
            yield
        except UnavailableError:
            self._check_reachable()
            raise

    def _check_reachable(self) -> None:
        if not self.reports:
            raise UnavailableError(
                f"the node cannot be reached: {self.describe_outage()}", code=NODE_UNREACHABLE
            )


def _parse_status(status: Message) -> DiagnosticReport:
    values = {pair.key: pair.value for pair in status.values}
    camera = values.pop("camera", None)
    return DiagnosticReport(camera, _LEVEL_NAMES[ord(status.level)], status.message, values)
