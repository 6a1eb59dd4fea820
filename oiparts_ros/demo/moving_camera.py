"""A simulated RGB-D camera: one photograph, reprojected by its measured depth, and a drawn occluder."""

from functools import cache
from math import cos, sin, tau
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from oiparts_ros.arrays import Depth, Rgb
from oiparts_ros.demo.scene import FRAME_SIZE, Shot, load_photograph
from oiparts_ros.geometry import Intrinsics

PERIOD = 120  # frames after which the camera's path repeats
SUBJECT_CENTER = np.array([0.2, 0.04, 2.45])  # meters, in the optical frame of the photograph

_INTRINSICS = Intrinsics(1015, 1015, 234.6, 244.8, *FRAME_SIZE)
_GRID_STEP = 4  # pixels between the points at which the reprojection is inverted
_ITERATION_COUNT, _STEP_SIZE = 8, 0.5  # of that inversion
_OCCLUDER_PHASES = (0.55, 0.9)  # at which it enters and leaves the image
_OCCLUDER_ROW, _OCCLUDER_RADIUS = 340, 66  # pixels
_OCCLUDER_DEPTH_M, _OCCLUDER_COLOR = 0.9, (20, 225, 235)


def render_frame(frame_index: int) -> Shot:
    """A 640 x 480 frame of a camera that orbits the motorcycle, approaches it, pans and rolls."""
    phase, photograph = frame_index / PERIOD % 1, load_photograph()
    reprojection = (
        _build_projection(_INTRINSICS)
        @ _compute_extrinsics(phase)
        @ np.linalg.inv(_build_projection(photograph.intrinsics))
    )
    sources = _find_source_pixels(reprojection)
    rgb = cv2.remap(photograph.rgb, sources, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    source_depth = cv2.remap(photograph.depth, sources, None, cv2.INTER_NEAREST)
    depth_scale = cv2.transform(sources, reprojection[3:, [0, 1, 3]])
    depth = (source_depth * depth_scale + np.float32(reprojection[3, 2])) * (source_depth > 0)
    _draw_occluder(rgb, depth, phase)
    return Shot(rgb, depth, _INTRINSICS)


def _compute_extrinsics(phase: float) -> NDArray[Any]:
    """(4, 4) from the photograph's optical frame to the camera's. At `phase` 0 they differ only by a roll."""
    swing, approach = sin(tau * phase), (1 - cos(tau * phase)) / 2
    orbit = Rotation.from_euler("y", 1.8 * swing, degrees=True)
    translation = SUBJECT_CENTER - orbit.apply(SUBJECT_CENTER) + (0, 0, -0.45 * approach)
    turn = Rotation.from_euler(
        "yz", (4.5 * sin(2 * tau * phase) * approach, 8 * approach - 4 - 6 * swing * approach), degrees=True
    )
    extrinsics = np.eye(4)
    extrinsics[:3, :3], extrinsics[:3, 3] = (turn * orbit).as_matrix(), turn.apply(translation)
    return extrinsics


def _build_projection(intrinsics: Intrinsics) -> NDArray[Any]:
    """(4, 4) from a homogeneous point to its column, row and inverse depth, with its depth as the divisor."""
    fx, fy, cx, cy = intrinsics.fx, intrinsics.fy, intrinsics.cx, intrinsics.cy
    return np.array([[fx, 0, cx, 0], [0, fy, cy, 0], [0, 0, 0, 1], [0, 0, 1, 0]], float)


def _find_source_pixels(reprojection: NDArray[Any]) -> NDArray[Any]:
    """(H, W, 2) float32: the photograph's x and y for each pixel of the frame, by fixed-point iteration."""
    axes = [np.arange((_GRID_STEP - 1) / 2, length, _GRID_STEP, dtype=np.float32) for length in FRAME_SIZE]
    targets = np.dstack(np.meshgrid(*axes))
    inverse_depth = np.full(targets.shape[:2], 1 / SUBJECT_CENTER[2], np.float32)
    points = cv2.perspectiveTransform(np.dstack([targets, inverse_depth]), np.linalg.inv(reprojection))
    for _ in range(_ITERATION_COUNT):
        points[..., 2] = cv2.remap(
            _smooth_inverse_depth(),
            points[..., 0],
            points[..., 1],
            cv2.INTER_LINEAR,
            None,
            cv2.BORDER_REPLICATE,
        )
        points[..., :2] += _STEP_SIZE * (targets - cv2.perspectiveTransform(points, reprojection)[..., :2])
    return cv2.resize(points[..., :2], FRAME_SIZE)


@cache
def _smooth_inverse_depth() -> NDArray[Any]:
    """Dilated and blurred, so that the background stretches over what the photograph does not show."""
    depth = load_photograph().depth
    inverse_depth = np.divide(1, depth, out=np.zeros_like(depth), where=depth > 0)
    return cv2.GaussianBlur(cv2.dilate(inverse_depth, np.ones((31, 31), np.uint8)), (0, 0), 16)


def _draw_occluder(rgb: Rgb, depth: Depth, phase: float) -> None:
    """A shaded ball near the camera, which crosses the image from right to left."""
    center_x = np.interp(phase, _OCCLUDER_PHASES, (FRAME_SIZE[0] + _OCCLUDER_RADIUS, -_OCCLUDER_RADIUS))
    rows, columns = np.ogrid[: FRAME_SIZE[1], : FRAME_SIZE[0]]
    squared_radii = ((columns - center_x) ** 2 + (rows - _OCCLUDER_ROW) ** 2) / _OCCLUDER_RADIUS**2
    mask = squared_radii < 1
    shading = 0.45 + 0.55 * np.sqrt(1 - squared_radii[mask])
    rgb[mask], depth[mask] = np.outer(shading, _OCCLUDER_COLOR), _OCCLUDER_DEPTH_M
