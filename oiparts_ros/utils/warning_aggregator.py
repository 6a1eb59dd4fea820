"""De-duplication of per-frame errors, for a rate-limited log or a summary."""

import re
import threading
from collections import Counter

from cachetools import TTLCache

from oiparts_ros.errors import format_error

_MAX_SUMMARY_GROUPS = 20  # each corrupt message can produce a different error text
_MAX_THROTTLED_GROUPS = 1000

type _GroupKey = tuple[str, str]  # the effect, and the error's text without digits


class WarningAggregator:
    """Groups the errors that have the same effect and the same text apart from numbers. Thread-safe.

    A live stream logs an error if `add` returns True. A batch job calls `format_summary` at its end.

    Args:
        log_interval_s: the minimum time between two log lines of one group.
    """

    def __init__(self, log_interval_s: float = 10.0) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[_GroupKey] = Counter()
        self._first_errors: dict[_GroupKey, str] = {}
        self._throttled: TTLCache[_GroupKey, None] = TTLCache(_MAX_THROTTLED_GROUPS, log_interval_s)

    def add(self, effect: str, error: Exception, frame_index: int = 0) -> bool:
        """Records one error.

        Args:
            effect: the consequence for the frame, which completes "3 frames ...", such as "skipped".
            error: the cause.
            frame_index: used only in the summary.

        Returns:
            Whether to log the error: True at most once per group and `log_interval_s`.
        """
        cause = format_error(error)
        key = effect, re.sub(r"\d+", "", cause)
        with self._lock:
            if should_log := key not in self._throttled:
                self._throttled[key] = None
            if key not in self._counts and len(self._counts) >= _MAX_SUMMARY_GROUPS:
                key, cause = (effect, ""), "further causes"
            self._counts[key] += 1
            self._first_errors.setdefault(key, f"the first is frame {frame_index}: {cause}")
        return should_log

    def format_summary(self) -> list[str]:
        """Returns one line per group, the most frequent first."""
        with self._lock:
            return [
                f"{format_frame_count(count)} {key[0]}; {self._first_errors[key]}"
                for key, count in self._counts.most_common()
            ]


def format_frame_count(count: int) -> str:
    return f"{count} frame{'' if count == 1 else 's'}"
