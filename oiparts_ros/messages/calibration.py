"""Validation and decoding of a frame's depth image and `CameraInfo`."""

import numpy as np

from oiparts_ros.errors import InputError
from oiparts_ros.geometry import Intrinsics
from oiparts_ros.geometry.calibrated_depth import CalibratedDepth
from oiparts_ros.geometry.intrinsics import check_aspect_ratio
from oiparts_ros.geometry.transforms import TransformBuffer
from oiparts_ros.messages.factory import Message, MessageFactory
from oiparts_ros.messages.images import decode_depth
from oiparts_ros.messages.options import StreamOptions
from oiparts_ros.messages.synchronization import SynchronizedFrame, get_stamp_ns

CAMERA_INFO = "sensor_msgs/msg/CameraInfo"


def decode_calibrated_depth(
    frame: SynchronizedFrame,
    image_shape: tuple[int, ...],
    options: StreamOptions,
    transforms: TransformBuffer,
    transform_timeout_s: float = 0.0,
) -> CalibratedDepth:
    """Decodes the depth and the intrinsics of a color frame, and looks up its pose in `target_frame`.

    Raises:
        InputError: a message or the transform is missing, invalid, or not aligned to the color frame.
    """
    depth, info = frame.depth, frame.camera_info
    if depth is None:
        raise InputError(
            "no depth image has a stamp near the frame's, or an earlier frame with the same stamp has used "
            "it; check that depth is still published, synchronize the camera's streams, "
            "or raise depth_tolerance (in the node, also depth_wait)"
        )
    if info is None:
        raise InputError("there is depth but no camera_info; remap camera_info to the color camera's")
    _check_frame_id(
        "depth",
        depth.header,
        frame.header,
        "use depth aligned to the color image, such as a RealSense's aligned_depth_to_color/image_raw "
        "or depth_image_proc's depth_registered/image_rect",
    )
    _check_frame_id("camera_info", info.header, frame.header, "use the color camera's camera_info")
    depth_meters, (height, width) = decode_depth(depth), image_shape[:2]
    check_aspect_ratio("depth image", depth_meters.shape, (height, width))
    intrinsics = decode_intrinsics(info, rectified=options.rectified).scale_to(width, height)
    camera_pose = None
    if options.target_frame:
        source = frame.header.frame_id or info.header.frame_id
        camera_pose = transforms.look_up(
            options.target_frame, source, get_stamp_ns(frame.header), transform_timeout_s
        )
    return CalibratedDepth(depth_meters, intrinsics, (height, width), camera_pose)


def decode_intrinsics(info: Message, *, rectified: bool = False) -> Intrinsics:
    """The intrinsics of the published image, after the ROI and the binning (REP 104).

    If `rectified`, they come from P; otherwise from K and D.
    """
    k, p, d = (info.k, info.p, info.d) if hasattr(info, "k") else (info.K, info.P, info.D)  # ROS 2, ROS 1
    fx, fy, cx, cy = map(float, (p[0], p[5], p[2], p[6]) if rectified else (k[0], k[4], k[2], k[5]))
    if k[0] == 0 or fx == 0:
        raise InputError("camera_info says that the camera is uncalibrated; calibrate it to get 3D outputs")
    roi, binning_x, binning_y = info.roi, info.binning_x or 1, info.binning_y or 1
    return Intrinsics(
        fx / binning_x,
        fy / binning_y,
        (cx - roi.x_offset) / binning_x,
        (cy - roi.y_offset) / binning_y,
        width=(roi.width or info.width) // binning_x or None,
        height=(roi.height or info.height) // binning_y or None,
        distortion=() if rectified else tuple(d),
        model="plumb_bob" if rectified else info.distortion_model or "plumb_bob",
    )


def create_camera_info_message(
    create_message: MessageFactory, intrinsics: Intrinsics, header: Message
) -> Message:
    k = np.array([[intrinsics.fx, 0, intrinsics.cx], [0, intrinsics.fy, intrinsics.cy], [0, 0, 1]], float)
    return create_message(
        CAMERA_INFO,
        header=header,
        width=intrinsics.width or 0,
        height=intrinsics.height or 0,
        distortion_model=intrinsics.model,
        d=np.array(intrinsics.distortion, float),
        k=k.ravel(),
        r=np.eye(3).ravel(),
        p=(k @ np.eye(3, 4)).ravel(),
    )


def is_same_frame_id(frame_id: str, other_frame_id: str) -> bool:
    """Compares frame ids. An empty id matches any other, and ROS 1's leading slash is ignored."""
    return len({frame_id.lstrip("/"), other_frame_id.lstrip("/")} - {""}) < 2


def _check_frame_id(topic: str, header: Message, color_header: Message, advice: str) -> None:
    frame_id, color_frame_id = header.frame_id, color_header.frame_id
    if not is_same_frame_id(frame_id, color_frame_id):
        raise InputError(
            f"{topic} is in the frame {frame_id!r} and the image in {color_frame_id!r}; {advice}"
        )
