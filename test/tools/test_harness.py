from itertools import cycle, islice, repeat

import numpy as np
import pytest

from oiparts_ros.errors import UnavailableError
from oiparts_ros.messages.images import decode_pixels
from oiparts_ros.ros.camera import CameraPublisher
from oiparts_ros.ros.client import connect
from oiparts_ros.tools.harness import FrameStreamer, use_private_domain

FRAMES = [np.full((4, 4, 3), index, np.uint8) for index in range(3)]


@pytest.fixture(scope="module")
def client_and_camera():
    """No node runs. The camera's own `/image` topic serves as an output with the frame's stamp."""
    with use_private_domain(), connect() as client, CameraPublisher(client.node) as camera:
        yield client, camera


def get_pixel_value(result):
    return decode_pixels(result.outputs["/image"])[0].max()


def test_each_result_is_matched_to_its_frame(client_and_camera):
    with FrameStreamer(*client_and_camera, ["/image"]) as streamer:
        for result in islice(streamer.stream_results(cycle(FRAMES)), 2 * len(FRAMES)):
            assert get_pixel_value(result) == result.frame_index % len(FRAMES)

        assert get_pixel_value(next(streamer.stream_results(repeat(FRAMES[0] + 9)))) == 9


def test_a_missing_output_times_out(client_and_camera, monkeypatch):
    monkeypatch.setattr("oiparts_ros.tools.harness.RESULT_TIMEOUT_S", 0.2)
    with (
        FrameStreamer(*client_and_camera, ["/image", "/unpublished"]) as streamer,
        pytest.raises(UnavailableError, match="no result"),
    ):
        next(streamer.stream_results(cycle(FRAMES)))
