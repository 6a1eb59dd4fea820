from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
from action_msgs.msg import GoalStatus
from helpers.node import (
    SEAT_POSITION,
    TIMEOUT_S,
    call_while_publishing,
    get_position,
    publish_until,
    wait_until,
)
from rclpy.action.client import ActionClient

from oiparts_ros.errors import InputError
from oiparts_ros.messages.synchronization import get_stamp_ns
from oiparts_ros.ros.interfaces import FindPart, FindReason


@pytest.fixture
def find_seat(live_node):
    return partial(live_node.client.find_part, "motorcycle", "seat", timeout=TIMEOUT_S)


def find_until_failure(find_part, message, **goal_fields):
    """Repeats a goal that times out, until a frame was processed in time for its result to have `message`."""
    return wait_until(lambda: message in (result := find_part(timeout=1, **goal_fields)).message and result)


def get_result(future):
    wait_until(future.done)
    return future.result()


def start_goal(fixture, **goal_fields):
    """Returns the goal's handle, and a list that receives its feedback."""
    node, statuses = fixture.client.node, []
    client = get_result(node.executor.create_task(ActionClient, node, FindPart, "/oiparts/find_part"))
    fixture.cleanup.callback(node.executor.create_task, client.destroy)
    wait_until(client.server_is_ready)
    goal = FindPart.Goal(object="motorcycle", part="seat", timeout=float("inf"), **goal_fields)
    future = client.send_goal_async(goal, lambda message: statuses.append(message.feedback.status))
    return get_result(future), statuses


def test_a_goal_wakes_the_node_and_is_answered_from_a_later_frame(live_node, camera, publish_rgbd, find_seat):
    live_node.wait_until_unsubscribed("/image")
    earlier_header = publish_rgbd()
    result = call_while_publishing(publish_rgbd, find_seat)
    (seat,) = result.candidates
    assert (result.success, result.reason, result.pose.pose) == (True, FindReason.OK, seat.pose)
    assert result.pose.header.frame_id == earlier_header.frame_id
    assert get_stamp_ns(result.pose.header) > get_stamp_ns(earlier_header)
    assert get_position(seat) == pytest.approx(SEAT_POSITION, abs=0.1)
    assert np.linalg.norm([seat.approach.x, seat.approach.y, seat.approach.z]) == pytest.approx(1)
    assert call_while_publishing(publish_rgbd, find_seat, track_id=seat.track_id).success
    live_node.wait_until_unsubscribed("/image")


def test_concurrent_goals_each_get_their_own_reason(publish_rgbd, find_seat):
    failures = {
        FindReason.OBJECT_NOT_SEEN: ("no 'motorcycle' with track_id 999999", {"track_id": 999_999}),
        FindReason.PART_NOT_SEEN: ("no 'seat' at a confidence of 1.5", {"min_confidence": 1.5}),
        FindReason.NO_TRANSFORM: ("no transform connects", {"target_frame": "nowhere"}),
    }
    with ThreadPoolExecutor(len(failures) + 1) as pool:
        calls = {
            reason: pool.submit(find_until_failure, find_seat, message, **goal_fields)
            for reason, (message, goal_fields) in failures.items()
        }
        calls[FindReason.OK] = pool.submit(find_seat)
        publish_until(publish_rgbd, lambda: all(call.done() for call in calls.values()))
    for reason, call in calls.items():
        result, is_ok = call.result(), reason == FindReason.OK
        assert (result.reason, result.success, bool(result.candidates)) == (reason, is_ok, is_ok)


def test_a_camera_without_depth_gives_no_depth(live_node, shot, find_seat):
    publish = partial(live_node.create_camera().publish, shot.rgb)
    result = call_while_publishing(publish, find_until_failure, find_seat, "waiting for depth on /depth")
    assert result.reason == FindReason.NO_DEPTH


def test_an_invalid_goal_names_its_cause(live_node, find_seat):
    find_part = live_node.client.find_part
    for result, reason, message in (
        (find_part("bicycle", "seat"), FindReason.UNKNOWN_PART, "the taught objects are: 'motorcycle'"),
        (find_part("motorcycle", "sidecar"), FindReason.UNKNOWN_PART, "its parts are: seat"),
        (find_seat(camera="head"), FindReason.NO_FRAMES, "no camera is named 'head'"),
        (find_seat(timeout=0.1), FindReason.NO_FRAMES, "after 0.1 s, no frame"),
    ):
        assert (result.success, result.reason) == (False, reason)
        assert message in result.message
    with pytest.raises(InputError, match="timeout is negative"):
        find_seat(timeout=-1)


def test_frames_stamped_before_the_goal_are_not_used(camera, publish_rgbd, find_seat, monkeypatch):
    header = camera.create_header()
    monkeypatch.setattr(camera, "create_header", lambda: deepcopy(header))
    result = call_while_publishing(publish_rgbd, find_until_failure, find_seat, "stamped before the goal")
    assert result.reason == FindReason.NO_FRAMES

    def publish_on_another_clock():
        header.stamp.sec = header.stamp.sec % 1000 + 1
        publish_rgbd()

    assert call_while_publishing(publish_on_another_clock, find_seat).success


def test_a_goal_sends_feedback_until_it_is_canceled(live_node, publish_rgbd, find_seat):
    handle, statuses = start_goal(live_node, min_confidence=1.5)
    publish_until(publish_rgbd, lambda: any("but no 'seat'" in status for status in statuses))
    assert call_while_publishing(publish_rgbd, find_seat).success  # the first goal does not block it
    assert get_result(handle.cancel_goal_async()).goals_canceling
    response = get_result(handle.get_result_async())
    assert (response.status, response.result.success) == (GoalStatus.STATUS_CANCELED, False)
    live_node.wait_until_unsubscribed("/image")


def test_deactivation_aborts_a_goal(start_active_node):
    _, fixture = start_active_node()
    fixture.teach_motorcycle()
    handle, _ = start_goal(fixture)
    wait_until(lambda: fixture.client.node.count_subscribers("/image"))
    fixture.trigger_transitions("deactivate", "cleanup")
    response = get_result(handle.get_result_async())
    assert (response.status, response.result.reason) == (GoalStatus.STATUS_ABORTED, FindReason.NO_FRAMES)
    assert "not active" in fixture.client.find_part("motorcycle", "seat").message
