import re
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from helpers.node import TIMEOUT_S

from oiparts_ros.cli import main
from oiparts_ros.messages.factory import create_ros_message
from oiparts_ros.messages.images import create_image_message
from oiparts_ros.tools.soak import MALFORMED_FRAME_ID, ConsistencyChecker, SoakStatistics


def create_part(object_name, part_name, track_id):
    """Also serves as the part's entry in label_info."""
    return SimpleNamespace(
        id=1, object=object_name, name=part_name, part="rim", instance=1, track_id=track_id
    )


def add_result(checker, header, revision, part, label_id=1):
    checker.add_labels(create_image_message(create_ros_message, np.array([[0, label_id]], np.uint8), header))
    checker.add_parts(SimpleNamespace(header=header, revision=revision, parts=[part]))


def check_result(label_id=1, part_name="rim", stamp_s=1, frame_id="camera", track_id=1):
    """Checks one result of revision 1, which arrives before its label_info. Revision 2 arrives at 2 s."""
    header = create_ros_message("std_msgs/msg/Header", frame_id=frame_id)
    header.stamp.sec = stamp_s
    checker, part = ConsistencyChecker(), create_part("mug", part_name, track_id)
    add_result(checker, header, 1, part, label_id)
    checker.add_label_info(SimpleNamespace(revision=2, labels=[]), 2 * 10**9)
    checker.add_label_info(SimpleNamespace(revision=1, labels=[part]), 0)
    return checker


def create_statistics(**overrides):
    """The statistics of a passing run, whose memory grows only during the warmup."""
    fields = {"checkers": {"camera": check_result()}, "memory_samples_mb": [500.0] * 100 + [900.0] * 500}
    return SoakStatistics(stall_timeout_s=5, **fields | overrides)


def test_a_short_soak_passes(fast_detector_flags):
    arguments = ["soak", "--minutes=0.1", f"--stall={TIMEOUT_S}", *fast_detector_flags]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert re.search(r"Sent [1-9]\d* frames, [1-9]\d* of them malformed", result.stdout)
    assert re.search(r"Checked [1-9]\d* results, [1-9]\d* with parts.* 0 inconsistent", result.stdout)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"label_id": 2}, "different ids"),
        ({"part_name": "handle"}, "names differed"),
        ({"track_id": 0}, "no track id"),
        ({"stamp_s": 3}, "outdated"),
        ({"frame_id": MALFORMED_FRAME_ID}, "malformed frame"),
    ],
)
def test_an_inconsistent_result_fails_the_soak(overrides, expected_message):
    (failure,) = create_statistics(checkers={"camera": check_result(**overrides)}).list_failures()
    assert expected_message in failure


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"memory_samples_mb": list(range(900, 1500))}, "memory grew"),
        ({"longest_search_s": 121}, "no part was found within 120 s"),
        ({"exit_status": -11}, "status -11"),
        ({"failed_count": 3, "malformed_count": 2}, "3 frames failed"),
        ({"checkers": {"wrist": ConsistencyChecker()}}, "no part was found for the wrist camera"),
    ],
)
def test_a_leak_a_crash_or_missing_results_fail_the_soak(overrides, expected_message):
    (failure,) = create_statistics(**overrides).list_failures()
    assert expected_message in failure


@pytest.mark.parametrize(
    ("track_id", "expected_errors"), [(1, ["a track id was reused for another object"]), (2, [])]
)
def test_another_object_needs_a_new_track_id(track_id, expected_errors):
    checker, part = check_result(), create_part("can", "rim", track_id)
    checker.add_label_info(SimpleNamespace(revision=3, labels=[part]), 3 * 10**9)
    add_result(checker, create_ros_message("std_msgs/msg/Header"), 3, part)
    assert (checker.checked_count, list(checker.errors)) == (2, expected_errors)


def test_only_a_gap_above_the_timeout_is_a_stall():
    statistics = create_statistics()
    statistics.add_gap(4)
    assert statistics.list_failures() == []
    statistics.add_gap(6)
    assert statistics.list_failures() == ["1 stalls of over 5 s"]
