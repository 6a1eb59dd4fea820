"""3D visualization for RViz and Foxglove: a point cloud, and box and text markers."""

from collections.abc import Sequence

import numpy as np

from oiparts_ros.geometry import PartPoints
from oiparts_ros.geometry.transforms import Transform
from oiparts_ros.messages.factory import Message, MessageFactory
from oiparts_ros.messages.parts import create_color_message, create_pose_message, create_vector_message
from oiparts_ros.results import Part, Pose, Vector

_POINT_DTYPE = np.dtype(
    [("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("rgb", "<f4"), ("id", "<u2"), ("instance", "<u2")]
)
_FIELD_TYPES = {"<f4": 7, "<u2": 4}  # PointField's FLOAT32 and UINT16
_MARKER = "visualization_msgs/msg/Marker"
_CUBE, _TEXT, _DELETE_ALL = 1, 9, 3
_MIN_BOX_EXTENT = 0.001  # meters; RViz rejects a scale of 0


def create_cloud_message(create_message: MessageFactory, points: PartPoints, header: Message) -> Message:
    cloud = np.empty(len(points.xyz), _POINT_DTYPE)
    cloud["x"], cloud["y"], cloud["z"] = points.xyz.T
    red, green, blue = points.rgb.astype("<u4").T
    cloud["rgb"] = (red << 16 | green << 8 | blue).view("<f4")  # packed, as PCL and RViz expect it
    cloud["id"], cloud["instance"] = points.id, points.instance
    fields = [
        create_message(
            "sensor_msgs/msg/PointField", name=name, offset=offset, datatype=_FIELD_TYPES[dtype.str], count=1
        )
        for name, (dtype, offset, *_) in (_POINT_DTYPE.fields or {}).items()
    ]
    return create_message(
        "sensor_msgs/msg/PointCloud2",
        header=header,
        height=1,
        width=len(cloud),
        fields=fields,
        point_step=cloud.itemsize,
        row_step=cloud.nbytes,
        data=cloud.view(np.uint8).data,
        is_dense=True,
    )


def decode_cloud(cloud: Message) -> PartPoints:
    """The inverse of `create_cloud_message`."""
    points = np.frombuffer(cloud.data, _POINT_DTYPE)
    bgra = points["rgb"].copy().view(np.uint8).reshape(-1, 4)
    xyz = np.stack([points[axis] for axis in "xyz"], axis=1)
    return PartPoints(xyz, bgra[:, 2::-1], points["id"].astype(np.uint8), points["instance"])


def create_markers_message(
    create_message: MessageFactory,
    parts: Sequence[Part],
    header: Message,
    lifetime: float,
    camera_pose: Transform | None = None,
) -> Message:
    """Deletes the previous markers, and adds a box and a name for each part, for `lifetime` seconds.

    The names stand above their boxes as seen from `camera_pose`, which is in the frame of the poses.
    """
    camera_pose = np.eye(4) if camera_pose is None else camera_pose
    sec, nanosec = divmod(round(lifetime * 1e9), 10**9)
    duration = create_message("builtin_interfaces/msg/Duration", sec=sec, nanosec=nanosec)

    def create_marker(
        part: Part, pose: Pose, scale: Sequence[float], opacity: float, **fields: object
    ) -> Message:
        return create_message(
            _MARKER,
            header=header,
            id=int(part.track_id or part.instance) % (1 << 23) << 8 | int(part.id),
            pose=create_pose_message(create_message, pose),
            scale=create_vector_message(create_message, "Vector3", scale),
            color=create_color_message(create_message, part.id, opacity),
            lifetime=duration,
            **fields,
        )

    markers = [create_message(_MARKER, header=header, action=_DELETE_ALL)]
    for part in (part for part in parts if part.has_pose):
        distance = (part.pose.position - camera_pose[:3, 3]) @ camera_pose[:3, 2]
        text_height = 0.02 * float(distance)  # about the same size on screen at any distance
        text_pose = Pose(Vector(*(part.pose.position - (part.size.x / 2 + text_height) * camera_pose[:3, 1])))
        size = [max(extent, _MIN_BOX_EXTENT) for extent in part.size]
        name = f"{part.object}/{part.name}" + (f"#{part.track_id}" if part.track_id else "")
        markers += [
            create_marker(part, part.pose, size, 0.45, ns="boxes", type=_CUBE),
            create_marker(part, text_pose, (0, 0, text_height), 1.0, ns="names", type=_TEXT, text=name),
        ]
    return create_message("visualization_msgs/msg/MarkerArray", markers=markers)
