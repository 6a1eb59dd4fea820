"""Synthetic depth images of known shapes, with sensor noise and segmentation errors."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from oiparts_ros.geometry import Intrinsics
from oiparts_ros.results import Legend, Part, Result, Roi

CAMERA = Intrinsics(600, 600, 319.5, 239.5, 640, 480)
_ROWS, _COLUMNS = np.mgrid[:480, :640]
RAYS = np.dstack([(_COLUMNS - 319.5) / 600, (_ROWS - 239.5) / 600, np.ones((480, 640))])


def create_rotation(spin=0, tilt=0):
    """A (3, 3) rotation by `tilt` degrees about y, and then by `spin` degrees about the optical axis."""
    return Rotation.from_euler("yz", [tilt, spin], degrees=True).as_matrix()


def render_plate(center, axes, length=0.16, width=0.04, rays=RAYS):
    depth = (axes[:, 2] @ center) / (rays @ axes[:, 2])
    local = (rays * depth[..., None] - center) @ axes
    return np.where((abs(local[..., 0]) <= length / 2) & (abs(local[..., 1]) <= width / 2), depth, np.nan)


def render_cylinder(center, axes, length=0.16, radius=0.012):
    origin, rays = -np.array(center) @ axes, RAYS @ axes
    a, b = (rays[..., 1:] ** 2).sum(-1), rays[..., 1:] @ origin[1:]
    with np.errstate(invalid="ignore"):
        depth = (-b - np.sqrt(b**2 - a * (origin[1:] @ origin[1:] - radius**2))) / a
    return np.where(abs(origin[0] + depth * rays[..., 0]) <= length / 2, depth, np.nan)


def simulate_sensor(shape, background=1.5):
    """Adds a background and 1.5 mm of noise, and invalidates 20% of the pixels."""
    random = np.random.default_rng(0)
    depth = np.where(np.isnan(shape), background, shape) + random.normal(0, 0.0015, shape.shape)
    is_missing = random.random(shape.shape) < 0.2
    depth[is_missing] = random.choice([0, np.nan, np.inf, -np.inf], is_missing.sum())
    return depth.astype(np.float32)


def create_result(*shapes, dilation=0):
    """One instance of part id 7 for each shape. Masks are dilated by `dilation` pixels to one side."""
    instances, parts = np.zeros(shapes[0].shape, np.uint8), []
    for instance, shape in enumerate(shapes, 1):
        kernel = np.ones((dilation + 1, dilation + 1), np.uint8)
        mask = cv2.dilate(np.isfinite(shape).view(np.uint8), kernel, anchor=(0, 0))
        instances[mask > 0] = instance
        parts.append(Part("tool", "handle", 7, instance, 1.0, int(mask.sum()), Roi(*cv2.boundingRect(mask))))
    return Result((instances > 0) * np.uint8(7), instances, tuple(parts), Legend(1, ()))


def get_axes(part):
    return Rotation.from_quat(part.pose.orientation).as_matrix()


def compute_angle_degrees(direction, other_direction):
    return np.degrees(np.arccos(min(abs(direction @ other_direction), 1)))
