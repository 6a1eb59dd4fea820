import pytest

from oiparts_ros.messages.factory import create_ros_message
from oiparts_ros.messages.synchronization import SynchronizedFrame
from oiparts_ros.ros.camera_subscriber import ReceivedFrame
from oiparts_ros.ros.frame_buffer import FrameBuffer

IMAGE = create_ros_message("sensor_msgs/msg/Image")  # its stamp is zero, so the arrival time replaces it


def add_frames(buffer, depths, period):
    for index, depth in enumerate(depths):
        buffer.add_frame(ReceivedFrame(IMAGE, index * period, SynchronizedFrame(None, None, depth)))


@pytest.mark.parametrize(
    ("depths", "period", "expected"),
    [
        (["depth", "depth", "depth"], 0.03, [2]),
        (["depth", "depth", None, None], 0.03, [1, 3]),
        ([None, None, None], 0.03, [2]),
        (["depth", None, None], 0.4, [2]),
    ],
)
def test_the_buffer_prefers_the_newest_recent_frame_with_depth(depths, period, expected):
    drops = []
    buffer = FrameBuffer(lambda: drops.append(None), keeps_skipped=False)
    add_frames(buffer, depths, period)
    assert [round(frame.stamp / period) for (frame,) in iter(buffer.take_frames, [])] == expected
    assert len(drops) == len(depths) - len(expected)


def test_a_sample_of_the_dropped_frames_is_kept_without_depth():
    buffer = FrameBuffer(lambda: None, keeps_skipped=True)
    add_frames(buffer, ["depth"] * 12, 0.04)
    frames = buffer.take_frames()
    assert [round(frame.stamp / 0.04) for frame in frames] == [3, 6, 9, 11]
    assert [frame.synchronized is not None for frame in frames] == [False, False, False, True]
    assert buffer.take_frames() == []
