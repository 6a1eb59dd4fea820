"""Points and poses from masks and depth, in the camera's optical frame: x right, y down, z forward."""

from oiparts_ros.geometry.intrinsics import Intrinsics
from oiparts_ros.geometry.poses import locate
from oiparts_ros.geometry.surfaces import PartPoints, part_points

__all__ = ["Intrinsics", "PartPoints", "locate", "part_points"]
