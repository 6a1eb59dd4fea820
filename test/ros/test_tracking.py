"""Tracking in the node. The frames have synthetic stamps, so that the machine's speed has no effect."""

import threading
from functools import partial
from itertools import count

import numpy as np
import pytest
from helpers.node import TIMEOUT_S, find_seat

from oiparts_ros.messages.factory import create_ros_message
from oiparts_ros.settings import Settings

VIDEO_PERIOD_S, TRIGGER_PERIOD_S = 1 / 30, 1.0
PAN_STEP = 3  # pixels a frame


@pytest.fixture(scope="module")
def panned_frames(shot):
    """The scene moves left by `PAN_STEP` in each frame."""
    rgb = shot.rgb[::2, ::2]
    return [rgb[:, PAN_STEP * index :][:, :296] for index in range(8)]


def connect_camera(fixture, rgb, period_s, name=""):
    """Returns a function that publishes a frame `period_s` after the last, and returns its ~/parts."""
    camera = fixture.create_camera(f"/{name}" if name else "")
    parts = fixture.subscribe(f"{name}/parts".lstrip("/"))
    fixture.publish_until_outputs(partial(camera.publish, rgb), parts)
    stamps_ns = count(10**9, round(period_s * 1e9))  # a jump back in time, which ends the earlier tracks

    def create_header():
        sec, nanosec = divmod(next(stamps_ns), 10**9)
        stamp = create_ros_message("builtin_interfaces/msg/Time", sec=sec, nanosec=nanosec)
        return create_ros_message("std_msgs/msg/Header", stamp=stamp, frame_id=name)

    camera.create_header = create_header
    return lambda rgb: fixture.process_frame(partial(camera.publish, rgb), parts)


def test_two_moving_cameras_keep_their_track_ids_while_the_model_is_busy(start_active_node, panned_frames):
    node, fixture = start_active_node(cameras="[wrist, head]")
    fixture.teach_motorcycle()
    videos = {"wrist": panned_frames, "head": panned_frames[::-1]}
    cameras = {name: connect_camera(fixture, videos[name][0], VIDEO_PERIOD_S, name) for name in videos}
    seats = {name: [find_seat(cameras[name](videos[name][0]))] for name in videos}

    release = threading.Event()
    fixture.cleanup.callback(release.set)
    blocking_job = node._engine._model_executor.submit(release.wait, TIMEOUT_S)
    for index in range(1, len(panned_frames)):
        for name, process_frame in cameras.items():
            seats[name].append(find_seat(process_frame(videos[name][index])))
    assert not blocking_job.done()

    for name, direction in (("wrist", -1), ("head", 1)):
        first, indices = seats[name][0], np.arange(len(panned_frames))
        assert first.track_id > 0
        assert {seat.track_id for seat in seats[name]} == {first.track_id}
        assert [seat.detection_age for seat in seats[name]] == pytest.approx(indices * VIDEO_PERIOD_S)
        offsets = [seat.roi.x_offset - first.roi.x_offset for seat in seats[name]]
        assert offsets == pytest.approx(direction * PAN_STEP * indices, abs=3)


def test_each_frame_of_a_triggered_camera_gets_its_own_detection(live_node, panned_frames):
    process_frame = connect_camera(live_node, panned_frames[0], TRIGGER_PERIOD_S)
    seats = [find_seat(process_frame(rgb)) for rgb in panned_frames[:3]]
    assert [seat.detection_age for seat in seats] == [0, 0, 0]
    assert len({seat.track_id for seat in seats}) == 1


def test_without_tracking_each_frame_is_detected(start_active_node, panned_frames):
    _, fixture = start_active_node(tracking=False)
    fixture.teach_motorcycle()
    process_frame = connect_camera(fixture, panned_frames[0], VIDEO_PERIOD_S)
    seats = [find_seat(process_frame(rgb)) for rgb in panned_frames[:3]]
    assert {(seat.track_id, seat.detection_age) for seat in seats} == {(0, 0)}


def test_the_default_detector_is_tracked_and_follows_min_evidence(start_active_node, shot):
    defaults = Settings().model_dump(include={"finder", "tokens", "refine"})
    _, fixture = start_active_node(**defaults, augment=False)
    # Before teaching, the frames that establish the connection need no detection.
    process_frame = connect_camera(fixture, shot.rgb, VIDEO_PERIOD_S)
    fixture.teach_motorcycle()
    detected, tracked = (find_seat(process_frame(shot.rgb)) for _ in range(2))
    assert (tracked.track_id, detected.detection_age) == (detected.track_id, 0)
    assert tracked.detection_age > 0

    assert not fixture.set_parameter("min_evidence", 1.5)
    assert fixture.set_parameter("min_evidence", 1.0)
    assert process_frame(shot.rgb).parts == []
