"""A video frame as the tracker sees it: an image pyramid, and its coarse motion from the previous frame."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from oiparts_ros.arrays import Mask, Rgb
from oiparts_ros.utils.image_comparison import CHANGED_LEVEL, find_changes, match_exposure
from oiparts_ros.utils.resizing import resize_image

type Affine = NDArray[Any]  # (3, 3) float64, on pixel coordinates x and y

IDLE_INTERVAL = 0.09  # seconds between the updates of what does not seem to move
MAX_FRAME_INTERVAL = 0.45  # seconds; a frame that follows its predecessor by more is a still image

_WORKING_SIDE, _THUMBNAIL_SIDE = 640, 160  # pixels along the longer side
_MIN_THUMBNAIL_SIDE = 16  # the least that the dense flow accepts
_MAX_UNEXPLAINED_FRACTION = 0.06  # of a frame that continues the previous one
_MAX_USUAL_FRACTION = 0.006
_MIN_OVERLAP = 0.7  # of consecutive frames
_MIN_CHANGED_FRACTION = 0.001  # of the image: about 18 x 18 pixels at 640 x 480


@dataclass(frozen=True, eq=False)
class VideoFrame:
    """Immutable, so that a background detection can read the frames that arrive while it runs."""

    stamp: float  # seconds
    size: tuple[int, int]  # the camera image's width and height
    pyramid: tuple[Rgb, ...]  # finest first; the last level is the thumbnail
    flow: (
        NDArray[Any] | None
    )  # (h, w, 2): from each thumbnail pixel back to the previous frame; None if still
    unexplained_fraction: float  # of the thumbnail: what the flow cannot produce from the previous frame
    usual_fraction: float = 0.003  # the running mean of that before this frame: parallax, blur and highlights

    @classmethod
    def from_image(cls, rgb: Rgb, stamp: float, previous: "VideoFrame | None") -> Self:
        """Without a `previous` frame of the same size, the frame is a cut."""
        size = rgb.shape[1], rgb.shape[0]
        scale = min(_WORKING_SIDE / max(size), 1)
        width, height = (max(round(scale * length), _MIN_THUMBNAIL_SIDE) for length in size)
        pyramid = [resize_image(rgb, height, width)]
        while (
            max(pyramid[-1].shape) > 1.5 * _THUMBNAIL_SIDE and min(width, height) >= 2 * _MIN_THUMBNAIL_SIDE
        ):
            width, height = width // 2, height // 2
            pyramid.append(cv2.resize(pyramid[-1], (width, height), interpolation=cv2.INTER_AREA))
        if previous is None or previous.size != size:
            return cls(stamp, size, tuple(pyramid), None, 1.0)
        usual_fraction = previous.usual_fraction
        if not previous.is_cut:
            usual_fraction += 0.2 * (min(previous.unexplained_fraction, _MAX_USUAL_FRACTION) - usual_fraction)
        return cls(
            stamp, size, tuple(pyramid), *_estimate_flow(pyramid[-1], previous.pyramid[-1]), usual_fraction
        )

    @property
    def is_cut(self) -> bool:
        return self.unexplained_fraction > _MAX_UNEXPLAINED_FRACTION

    @property
    def has_new_content(self) -> bool:
        """Whether something appeared that did not move in from nearby."""
        return self.unexplained_fraction > _MIN_CHANGED_FRACTION + 4 * self.usual_fraction

    def without_image(self) -> Self:
        """Only what `predict_motion` needs, in 3% of the memory. The flow has no finer detail to lose."""
        return replace(self, pyramid=(), flow=None if self.flow is None else self.flow[::2, ::2] / 2)

    def differs_from(self, other: "VideoFrame") -> bool:
        """Whether anything has moved or changed since `other`, which has the same size."""
        return bool(find_changes(self.pyramid[-1], other.pyramid[-1]).mean() > _MIN_CHANGED_FRACTION)

    def predict_motion(self, points: NDArray[Any] | None) -> Affine:
        """The median translation from the previous frame: of `points` (N, 2), or else of the whole image."""
        motion = np.eye(3)
        if self.flow is None:
            return motion
        grid_size = np.array(self.flow.shape[1::-1])
        scale = grid_size / self.size
        if points is None or not len(points):
            points = _get_pixel_grid(*self.flow.shape[:2])[::12, ::12].reshape(-1, 2) / scale
        for _ in range(2):  # the flow is stored at a point's new position, which the first pass estimates
            x, y = ((points + motion[:2, 2]) * scale).astype(int).clip(0, grid_size - 1).T
            motion[:2, 2] = -np.sort(self.flow[y, x], axis=0)[len(x) // 2] / scale
        return motion

    def sample_patch(self, to_image: Affine, size: tuple[int, int]) -> tuple[Rgb, Mask]:
        """Resample a region from the coarsest pyramid level that has the patch's resolution.

        Args:
            to_image: from the patch's pixels to the camera image's.
            size: the patch's width and height.

        Returns:
            The patch, and which of its pixels are inside the image.
        """
        step = np.hypot(*to_image[:2, 0])
        levels = (level for level in reversed(self.pyramid) if level.shape[1] * step >= 0.9 * self.size[0])
        level = next(levels, self.pyramid[0])
        matrix = (get_resize_transform(self.size, level.shape[1::-1]) @ to_image)[:2]
        flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
        patch = cv2.warpAffine(level, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        to_thumbnail = get_resize_transform(self.size, self.pyramid[-1].shape[1::-1]) @ to_image
        ones = np.ones(self.pyramid[-1].shape[:2], np.uint8)
        is_inside = cv2.warpAffine(
            ones, to_thumbnail[:2], size, flags=cv2.WARP_INVERSE_MAP | cv2.INTER_NEAREST
        )
        return patch, is_inside.view(bool)


def get_resize_transform(source_size: tuple[int, ...], target_size: tuple[int, ...]) -> Affine:
    """From the pixels of an image to those of its resized copy. Sizes are (width, height)."""
    x_scale, y_scale = target_size[0] / source_size[0], target_size[1] / source_size[1]
    return np.array([[x_scale, 0, (x_scale - 1) / 2], [0, y_scale, (y_scale - 1) / 2], [0, 0, 1]])


def _estimate_flow(thumbnail: Rgb, previous: Rgb) -> tuple[NDArray[Any] | None, float]:
    """The `flow` and the `unexplained_fraction` of a frame."""
    if cv2.norm(thumbnail, previous, cv2.NORM_INF) < CHANGED_LEVEL:
        return None, 0.0
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    estimator.setFinestScale(1)
    current_gray, previous_gray = (cv2.cvtColor(each, cv2.COLOR_RGB2GRAY) for each in (thumbnail, previous))
    flow = estimator.calc(current_gray, previous_gray, None)  # type: ignore[call-overload]
    sources = flow + _get_pixel_grid(*flow.shape[:2])
    predicted = cv2.remap(match_exposure(previous, thumbnail), sources, None, cv2.INTER_LINEAR)
    # What a moving camera brings into view is no change, but a cut's arbitrary flow must not hide one.
    has_source = cv2.inRange(sources, np.zeros(2), np.array(flow.shape[1::-1]) - 1.0) > 0
    unexplained = find_changes(thumbnail, predicted) & has_source
    return flow, float(unexplained.mean() + max(_MIN_OVERLAP - has_source.mean(), 0))


@lru_cache(8)
def _get_pixel_grid(height: int, width: int) -> NDArray[Any]:
    """(height, width, 2) float32: each pixel's x and y."""
    return np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
