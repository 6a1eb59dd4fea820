"""The inputs that give the parts of one frame their poses."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from oiparts_ros.arrays import Depth, Mask
from oiparts_ros.errors import InputError
from oiparts_ros.geometry.intrinsics import Intrinsics
from oiparts_ros.geometry.surfaces import is_valid_depth, validate_depth_inputs
from oiparts_ros.geometry.transforms import Transform, validate_transform
from oiparts_ros.results import Roi


@dataclass(frozen=True, eq=False)
class CalibratedDepth:
    depth: Depth  # aligned to the color image, at any resolution
    intrinsics: Intrinsics  # at the size of the color image
    image_shape: tuple[int, ...]  # the color image's height and width
    camera_pose: Transform | None = None  # from the optical frame to the frame of the poses

    @classmethod
    def from_arguments(
        cls,
        image_shape: tuple[int, ...],
        depth: Depth | None,
        intrinsics: Intrinsics | None,
        camera_pose: Transform | None = None,
    ) -> Self | None:
        """None without depth. Raises `InputError` for arguments that do not fit together."""
        if (depth is None) != (intrinsics is None):
            raise InputError("poses need both depth and intrinsics; give both, or neither")
        if camera_pose is not None:
            camera_pose = validate_transform(camera_pose, "camera_pose")
        if depth is None or intrinsics is None:
            return None
        return cls(depth, validate_depth_inputs(image_shape, depth, intrinsics), image_shape[:2], camera_pose)

    def sample_depth(self, columns: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
        """The depth at integer pixels of the color image. NaN where it is missing, or outside the image."""
        (height, width), (image_height, image_width) = self.depth.shape, self.image_shape
        depth_rows, depth_columns = rows * height // image_height, columns * width // image_width
        is_inside = (rows >= 0) & (rows < image_height) & (columns >= 0) & (columns < image_width)
        depths = self.depth[depth_rows * is_inside, depth_columns * is_inside]
        return np.where(is_inside & is_valid_depth(depths), depths, np.nan)

    def locate_mask(self, mask: Mask, roi: Roi) -> NDArray[Any] | None:
        """The median point (3,) under `mask`, which covers `roi`, in the frame of the poses."""
        stride = 1 + max(mask.shape) // 32
        rows, columns = (stride * indices for indices in mask[::stride, ::stride].nonzero())
        rows, columns = rows + roi.y_offset, columns + roi.x_offset
        depths = self.sample_depth(columns, rows)
        if not (is_valid := np.isfinite(depths)).any():
            return None
        points = self.intrinsics.back_project(columns[is_valid], rows[is_valid], depths[is_valid])
        point: NDArray[Any] = np.sort(points)[:, points.shape[1] // 2]
        return point if self.camera_pose is None else self.camera_pose[:3] @ np.append(point, 1)
