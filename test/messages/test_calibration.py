from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from oiparts_ros.errors import InputError
from oiparts_ros.geometry import Intrinsics
from oiparts_ros.geometry.transforms import TransformBuffer
from oiparts_ros.messages.calibration import (
    create_camera_info_message,
    decode_calibrated_depth,
    decode_intrinsics,
)
from oiparts_ros.messages.images import create_image_message
from oiparts_ros.messages.options import StreamOptions
from oiparts_ros.messages.synchronization import DepthSynchronizer

CAMERA = Intrinsics(600, 610, 320, 240, 640, 480, (0.1, -0.2, 0, 0, 0))


def create_header(stamp_ms, frame_id="color"):
    return SimpleNamespace(
        stamp=SimpleNamespace(sec=stamp_ms // 1000, nanosec=stamp_ms % 1000 * 10**6), frame_id=frame_id
    )


def test_roi_and_binning_preserve_the_rays(create_message):
    info = create_camera_info_message(create_message, CAMERA, create_header(0))
    assert decode_intrinsics(info) == CAMERA
    info.binning_x, info.binning_y = 2, 4
    info.roi = create_message(
        "sensor_msgs/msg/RegionOfInterest", x_offset=100, y_offset=40, width=400, height=200
    )
    binned, ones = decode_intrinsics(info), np.ones(1)
    assert (binned.width, binned.height) == (200, 50)
    assert np.allclose(
        binned.back_project(30 * ones, 10 * ones, ones),
        CAMERA.back_project(160 * ones, 80 * ones, ones),
        atol=1e-4,
    )


def test_a_rectified_image_uses_the_projection_matrix(create_message):
    info = create_camera_info_message(create_message, CAMERA, create_header(0))
    info.p[0] = 555
    assert decode_intrinsics(info, rectified=True) == Intrinsics(555, 610, 320, 240, 640, 480)


@pytest.mark.parametrize(
    ("invalidate", "cause"),
    [
        (lambda frame: frame.camera_info.k.fill(0), "uncalibrated"),
        (lambda frame: setattr(frame, "camera_info", None), "no camera_info"),
        (lambda frame: setattr(frame, "depth", None), "no depth image.*depth_tolerance"),
        (lambda frame: setattr(frame.depth, "height", 2), "depth image is 4 x 2"),
        (lambda frame: setattr(frame.camera_info, "height", 360), "calibration is 640 x 360"),
        (
            lambda frame: setattr(frame.depth, "header", create_header(0, "infrared")),
            "aligned_depth_to_color",
        ),
        (
            lambda frame: setattr(frame.camera_info, "header", create_header(0, "infrared")),
            "color camera's camera_info",
        ),
    ],
)
def test_the_error_for_unusable_depth_names_the_cause(create_message, invalidate, cause):
    synchronizer = DepthSynchronizer()
    frame = synchronizer.add_frame(create_header(0))
    synchronizer.add_camera_info(
        create_camera_info_message(create_message, CAMERA, create_header(0, "/color"))
    )
    synchronizer.add_depth(
        create_image_message(create_message, np.ones((3, 4), np.float32), create_header(0))
    )
    decode = partial(decode_calibrated_depth, frame, (480, 640), StreamOptions(), TransformBuffer())
    assert decode().intrinsics == CAMERA
    invalidate(frame)
    with pytest.raises(InputError, match=cause):
        decode()
