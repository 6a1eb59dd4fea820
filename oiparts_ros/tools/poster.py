"""The demo's output image: the exemplar, the segmented frame, and a 3D view of the parts."""

from itertools import combinations, product
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps
from scipy.spatial.transform import Rotation

from oiparts_ros.arrays import Rgb
from oiparts_ros.demo.moving_camera import SUBJECT_CENTER
from oiparts_ros.overlay import PALETTE, draw_overlay
from oiparts_ros.tools.demo import DemoResult

_BACKGROUND_COLOR, _PANEL_COLOR = (13, 17, 23), (24, 30, 39)
_TEXT_COLOR, _CAPTION_COLOR = (240, 246, 252), (150, 160, 172)
_PANEL_WIDTH, _PANEL_HEIGHT = 640, 480
_MARGIN, _HEADER_HEIGHT, _FOOTER_HEIGHT = 28, 104, 76

_VIEW_ROTATION = Rotation.from_euler("yx", (16, 4), degrees=True)
_FADE_RADII = np.array([1.0, 0.7, 0.55])  # meters from the center, beyond which the scene fades out
_POINT_OFFSETS = np.array(list(product(range(3), repeat=2)))  # each point covers 3 x 3 pixels
_BOX_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
_BOX_EDGES = [(start, end) for start, end in combinations(range(8), 2) if (start ^ end).bit_count() == 1]
_SUPERSAMPLING = 2


def draw_poster(result: DemoResult) -> Image.Image:
    """Three captioned panels in a row, above a legend of the parts."""
    exemplar = result.exemplar
    panels = [
        ("Show it once", "one labeled photograph, no training", draw_overlay(exemplar.rgb, exemplar.labels)),
        (
            "It finds the parts",
            "in the stereo pair's other photograph, over ROS 2",
            draw_overlay(result.shot.rgb, result.labels),
        ),
        ("And places them in 3D", "a pose and a size for each", _render_3d_view(result)),
    ]
    size = _MARGIN + len(panels) * (_PANEL_WIDTH + _MARGIN), _HEADER_HEIGHT + _PANEL_HEIGHT + _FOOTER_HEIGHT
    poster = Image.new("RGB", size, _BACKGROUND_COLOR)
    draw = ImageDraw.Draw(poster)
    for index, (title, caption, rgb) in enumerate(panels):
        left = _MARGIN + index * (_PANEL_WIDTH + _MARGIN)
        draw.text((left, 52), title, _TEXT_COLOR, ImageFont.load_default(34), anchor="ls", stroke_width=0.4)
        draw.text((left, 85), caption, _CAPTION_COLOR, ImageFont.load_default(23), anchor="ls")
        panel = ImageOps.fit(Image.fromarray(rgb), (_PANEL_WIDTH, _PANEL_HEIGHT), centering=(0.1, 0.5))
        poster.paste(panel, (left, _HEADER_HEIGHT), _create_rounded_mask(_PANEL_WIDTH, _PANEL_HEIGHT, 14))

    font, left, footer_y = ImageFont.load_default(24), _MARGIN, poster.height - _FOOTER_HEIGHT // 2
    for part_id, name in enumerate(exemplar.parts, 1):
        poster.paste(
            tuple(PALETTE[part_id].tolist()), (left, footer_y - 10), _create_rounded_mask(20, 20, 10)
        )
        draw.text((left + 30, footer_y), name, _TEXT_COLOR, font, anchor="lm")
        left += 64 + round(font.getlength(name))
    credit = "Photographs: Middlebury 2014 stereo set, Scharstein et al."
    draw.text(
        (poster.width - _MARGIN, footer_y), credit, _CAPTION_COLOR, ImageFont.load_default(18), anchor="rm"
    )
    return poster


def _create_rounded_mask(width: int, height: int, radius: int) -> Image.Image:
    """A rounded rectangle, antialiased by supersampling."""
    mask = Image.new("L", (4 * width, 4 * height))
    ImageDraw.Draw(mask).rounded_rectangle((0, 0, mask.width - 1, mask.height - 1), 4 * radius, fill=255)
    return mask.reduce(4)


def _render_3d_view(result: DemoResult) -> Rgb:
    """The frame's point cloud from a rotated viewpoint, with the parts' points and oriented boxes."""
    shot, cloud = result.shot, result.cloud
    height, width = shot.depth.shape
    canvas = np.full((_SUPERSAMPLING * height, _SUPERSAMPLING * width, 3), _PANEL_COLOR, np.uint8)

    def project_points(points: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The canvas coordinates (N, 2) and the depths (N,) of `points` (N, 3)."""
        rotated = _VIEW_ROTATION.apply(points - SUBJECT_CENTER)
        depths = rotated[:, 2] + SUBJECT_CENTER[2]
        pixels = 0.88 * shot.intrinsics.fx * rotated[:, :2] / depths[:, None] + (width / 2, height / 2)
        return (_SUPERSAMPLING * pixels).astype(int), depths

    def draw_points(points: NDArray[Any], colors: NDArray[Any]) -> None:
        pixels, depths = project_points(points)
        visible = np.flatnonzero(((pixels >= 0) & (pixels < np.array(canvas.shape[1::-1]) - 2)).all(axis=1))
        visible = visible[np.argsort(-depths[visible])]  # back to front
        x, y = (pixels[visible, None] + _POINT_OFFSETS).reshape(-1, 2).T
        canvas[y, x] = np.repeat(colors[visible], len(_POINT_OFFSETS), axis=0)

    rows, columns = np.nonzero(shot.depth > 0)
    scene_points = shot.intrinsics.back_project(columns, rows, shot.depth[rows, columns]).T
    distances = np.linalg.norm((scene_points - SUBJECT_CENTER) / _FADE_RADII, axis=1, keepdims=True)
    opacity = 0.8 * np.exp(-(distances**4))
    scene_colors = opacity * _compute_brightness(shot.rgb[rows, columns]) * 255 + (1 - opacity) * _PANEL_COLOR
    draw_points(scene_points, scene_colors)
    draw_points(cloud.xyz, PALETTE[cloud.id] * (0.3 + 0.7 * _compute_brightness(cloud.rgb) ** 0.6))

    for part in (part for part in result.parts if part.has_pose):
        position, orientation, size = part.pose.position, part.pose.orientation, part.size
        rotation = Rotation.from_quat((orientation.x, orientation.y, orientation.z, orientation.w))
        box = rotation.apply(_BOX_CORNERS * (size.x, size.y, size.z))
        corners, _ = project_points(box + np.array([position.x, position.y, position.z]))
        for start, end in _BOX_EDGES:
            cv2.line(canvas, corners[start], corners[end], PALETTE[part.id].tolist(), 2, cv2.LINE_AA)
    return cv2.resize(canvas, (width, height), interpolation=cv2.INTER_AREA)


def _compute_brightness(colors: NDArray[Any]) -> NDArray[Any]:
    """The brightness (N, 1), from 0 to 1, of 8-bit `colors` (N, 3)."""
    return np.asarray(colors.mean(axis=1, keepdims=True) / 255)
