"""The camera model: intrinsics, lens distortion and back-projection."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isclose, isfinite
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from oiparts_ros.errors import InputError

# The valid lengths of D for each ROS distortion model.
_COEFFICIENT_COUNTS = {"plumb_bob": (4, 5, 8), "rational_polynomial": (5, 8, 12, 14), "equidistant": (4,)}
# OpenCV's default of 5 iterations leaves an error of several pixels on wide-angle lenses.
_UNDISTORT_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 40, 0.02)


@dataclass(frozen=True)
class Intrinsics:
    """The intrinsics of the color image as published.

    Attributes:
        fx, fy, cx, cy: the focal lengths and the principal point, in pixels.
        width, height: the calibrated image size. If given, the intrinsics are scaled to other sizes.
        distortion: the coefficients D of `sensor_msgs/CameraInfo`.
        model: `plumb_bob`, `rational_polynomial` or `equidistant`.
    """

    fx: float
    fy: float
    cx: float
    cy: float
    width: int | None = None
    height: int | None = None
    distortion: Sequence[float] = ()
    model: str = "plumb_bob"

    def __post_init__(self) -> None:
        object.__setattr__(self, "distortion", tuple(map(float, self.distortion)))
        values = (self.fx, self.fy, self.cx, self.cy, *self.distortion)
        if not all(map(isfinite, values)) or self.fx <= 0 or self.fy <= 0:
            raise InputError(
                f"the camera is not calibrated: {self} needs finite values and positive fx and fy"
            )
        if (self.width, self.height) != (None, None) and min(self.width or 0, self.height or 0) < 1:
            raise InputError(
                f"width and height must both be positive or both be None, not {self.width} x {self.height}"
            )
        if self._is_pinhole:
            return
        if self.model not in _COEFFICIENT_COUNTS:
            raise InputError(
                f"the distortion model {self.model!r} is not one of {', '.join(_COEFFICIENT_COUNTS)}; "
                "rectify the image"
            )
        max_count = max(_COEFFICIENT_COUNTS[self.model])
        if not any(self.distortion[max_count:]):  # depthai-ros pads D with zeros to 14 coefficients
            object.__setattr__(self, "distortion", self.distortion[:max_count])
        if len(self.distortion) not in _COEFFICIENT_COUNTS[self.model]:
            counts = " or ".join(map(str, _COEFFICIENT_COUNTS[self.model]))
            raise InputError(f"{self.model} takes {counts} coefficients, not {len(self.distortion)}")

    def scale_to(self, width: int, height: int) -> Self:
        """The intrinsics of the image resized to `width` x `height`; unchanged if their own size is None."""
        if self.width is None or self.height is None or (self.width, self.height) == (width, height):
            return self
        check_aspect_ratio("calibration", (self.height, self.width), (height, width))
        scale_x, scale_y = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * scale_x - 0.5, (self.cy + 0.5) * scale_y - 0.5
        return replace(
            self, fx=self.fx * scale_x, fy=self.fy * scale_y, cx=cx, cy=cy, width=width, height=height
        )

    def back_project(self, columns: NDArray[Any], rows: NDArray[Any], depths: NDArray[Any]) -> NDArray[Any]:
        """Undistorts pixels and back-projects them into the optical frame.

        Args:
            columns, rows: (N,) pixel coordinates.
            depths: (N,) distances along the optical axis, in meters.

        Returns:
            (3, N) points in meters.
        """
        if self._is_pinhole:
            x, y = (columns - self.cx) / self.fx, (rows - self.cy) / self.fy
        else:
            pixels = np.stack([columns, rows], axis=1, dtype=float)[:, None]
            camera_matrix = np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], float)
            coefficients = np.array(self.distortion)
            if self.model == "equidistant":
                x, y = cv2.fisheye.undistortPoints(pixels, camera_matrix, coefficients).reshape(-1, 2).T
            else:
                x, y = (
                    cv2.undistortPoints(pixels, camera_matrix, coefficients, criteria=_UNDISTORT_CRITERIA)
                    .reshape(-1, 2)
                    .T
                )
        return np.array([x * depths, y * depths, depths])

    @property
    def _is_pinhole(self) -> bool:
        # Also for equidistant: drivers keep the lens's model name and zero D after undistorting.
        return not any(self.distortion)


def check_aspect_ratio(name: str, shape: tuple[int, ...], image_shape: tuple[int, ...]) -> None:
    """Raises `InputError` if two (height, width) shapes differ in aspect ratio, and so in field of view."""
    if not isclose(shape[0] * image_shape[1], shape[1] * image_shape[0], rel_tol=0.02):
        raise InputError(
            f"the {name} is {shape[1]} x {shape[0]}, which is not the aspect ratio of the "
            f"{image_shape[1]} x {image_shape[0]} image; use the {name} that is aligned to the color image"
        )
