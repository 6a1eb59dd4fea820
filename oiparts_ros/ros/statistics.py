"""Frame counts, rate, latency and errors of one camera, for the log and /diagnostics."""

import threading
import traceback
from collections import Counter, deque
from statistics import median
from time import monotonic

from rclpy.impl.rcutils_logger import RcutilsLogger

from oiparts_ros.errors import OIPartsError, format_error
from oiparts_ros.utils.warning_aggregator import WarningAggregator

_WINDOW = 5.0  # seconds: the window of the rate and the latency, and how long an error sets the status
_COUNTER_NAMES = ("received", "processed", "dropped", "failed", "without_depth")


class StreamStatistics:
    """Thread-safe."""

    def __init__(self, logger: RcutilsLogger, topic: str) -> None:
        self._logger = logger
        self._topic = topic
        self._lock = threading.Lock()
        self._counts = Counter(dict.fromkeys(_COUNTER_NAMES, 0))
        self._latencies: deque[tuple[float, float]] = deque(maxlen=1000)  # (end time, latency)
        self._last_errors: dict[str, tuple[float, str]] = {}  # by counter name: (time, message)
        self._warnings = WarningAggregator()

    def increment_counter(self, name: str) -> None:
        with self._lock:
            self._counts[name] += 1

    def record_processed(self, arrival_time: float) -> None:
        with self._lock:
            self._counts["processed"] += 1
            self._latencies.append((now := monotonic(), now - arrival_time))

    def record_failure(self, error: Exception) -> None:
        self._record_error("failed", "frame skipped", error)

    def record_depth_error(self, error: Exception) -> None:
        self._record_error("without_depth", "no 3D outputs", error)

    def get_recent_error(self, name: str) -> str:
        """The last error of the counter `name`, if it is within `_WINDOW`; otherwise empty."""
        with self._lock:
            time, text = self._last_errors.get(name, (0.0, ""))
        return text if monotonic() - time < _WINDOW else ""

    def get_diagnostic_values(self) -> dict[str, str]:
        with self._lock:
            recent = [frame for frame in self._latencies if monotonic() - frame[0] < _WINDOW]
            counts = {name: str(count) for name, count in self._counts.items()}
            _, last_error = max(self._last_errors.values(), default=(0.0, ""))
        rate = (len(recent) - 1) / (recent[-1][0] - recent[0][0]) if len(recent) > 1 else 0.0
        median_latency = median(latency for _, latency in recent) if recent else 0.0
        return {
            "rate_hz": f"{rate:.1f}",
            "latency_ms": f"{1000 * median_latency:.0f}",
            **counts,
            "last_error": last_error,
        }

    def _record_error(self, name: str, effect: str, error: Exception) -> None:
        text = f"{effect}: {format_error(error)}"
        with self._lock:
            self._counts[name] += 1
            self._last_errors[name] = monotonic(), text
        if self._warnings.add(effect, error):
            self._logger.warning(f"{self._topic}: {text}{format_traceback(error)}")


def format_traceback(error: Exception) -> str:
    """A traceback for the log; empty for an expected error, whose message is sufficient."""
    if isinstance(error, OIPartsError | OSError):
        return ""
    return "\n" + "".join(traceback.format_exception(error))
