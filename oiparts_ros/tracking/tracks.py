"""The state of one physical object over time, and the association of detections with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from oiparts_ros.detection import Instance
from oiparts_ros.results import Roi
from oiparts_ros.tracking.frames import VideoFrame
from oiparts_ros.tracking.propagation import PropagatedMask, warp_nearest

_MIN_CONTAINMENT = 0.4  # of a detection and the track that it continues
_SUPERSEDED_CONTAINMENT = 0.8
_MIN_COLOR_SIMILARITY = 0.75  # of a detection and the hidden track that it continues, wherever it is
_POSITION_SCALE = 0.1  # meters at which the 3D position's vote is halved
_SAME_OUTLINE_IOU = 0.93  # above it the track keeps its outline, so that a still object does not flicker
_VOTE_DECAY = 0.6  # per detection: one contrary detection does not relabel a region, but two do
_CONFIDENCE_RATE = 0.5  # the weight of the latest detection


class MaskOverlap(NamedTuple):
    iou: float
    containment: float  # the intersection over the smaller mask, which stays high when one is cut off


@dataclass(frozen=True, eq=False)
class Track:
    """A detection is a track too, before it is associated with the others."""

    instance: Instance  # as last detected
    mask: PropagatedMask
    votes: NDArray[Any]  # (P, h, w) over the mask's patch: the decayed count of each part's labels
    confirmation_stamp: float  # of the last frame in which the model confirmed it
    last_seen_stamp: float  # of the last frame in which it was reported
    track_id: int = 0
    miss_count: int = 0  # consecutive searches that did not find it
    is_suspended: bool = False  # not reported until a detection confirms it
    position: NDArray[Any] | None = None  # (3,) meters, when last known

    @classmethod
    def from_detection(cls, instance: Instance, frame: VideoFrame) -> Self:
        mask = PropagatedMask.from_labels(instance.labels, instance.roi, frame)
        labels = mask.warp_labels_to_patch()
        votes = np.array([labels == part_id for part_id in instance.taught.ids.values()], np.float32)
        return cls(instance, mask, votes, frame.stamp, frame.stamp)

    @property
    def is_reported(self) -> bool:
        return self.mask.is_visible and not self.is_suspended

    def rasterize(self) -> Instance | None:
        """The instance in the latest frame. None if it is not reported."""
        raster = self.mask.raster if self.is_reported else None
        return self.instance._replace(labels=raster[0], roi=raster[1]) if raster and raster[0].any() else None

    def fuse(self, detection: "Track", frame: VideoFrame) -> "Track":
        """This track, confirmed by `detection`. Both have been propagated to `frame`."""
        updated = replace(detection, track_id=self.track_id, last_seen_stamp=frame.stamp)
        if not self.is_reported:
            return updated
        mask = self.mask if compute_overlap(self, detection).iou > _SAME_OUTLINE_IOU else detection.mask
        votes = _VOTE_DECAY * self._warp_votes(mask) + detection._warp_votes(mask)
        part_ids = np.array([*self.instance.taught.ids.values()], np.uint8)
        confidences = {
            part_id: value + (1 - _CONFIDENCE_RATE) * (self.instance.confidences[part_id] - value)
            for part_id, value in detection.instance.confidences.items()
        }
        return replace(
            updated,
            instance=detection.instance._replace(confidences=confidences),
            mask=mask.relabel(part_ids[votes.argmax(0)] * votes.any(0)),
            votes=votes,
        )

    def _warp_votes(self, mask: PropagatedMask) -> NDArray[Any]:
        to_own_patch = np.linalg.solve(self.mask.patch_to_image, mask.patch_to_image)
        return np.array(
            [warp_nearest(each, to_own_patch, mask.foreground.shape[::-1]) for each in self.votes]
        )


def propagate_tracks(tracks: Sequence[Track], frame: VideoFrame) -> list[Track]:
    """A frame without its image moves the masks by its coarse flow alone."""
    return [
        replace(track, mask=track.mask.propagate(frame) if frame.pyramid else track.mask.predict(frame))
        for track in tracks
    ]


def associate(tracks: Sequence[Track], detections: Sequence[Track]) -> dict[int, int]:
    """The best one-to-one assignment by overlap, color and 3D position.

    Returns:
        The index in `tracks` for each index in `detections` that continues a track.
    """
    affinities = np.zeros((len(detections), len(tracks)))
    for row, column in np.ndindex(affinities.shape):
        detection, track = detections[row], tracks[column]
        if detection.instance.taught is not track.instance.taught:
            continue
        overlap = compute_overlap(track, detection)
        if track.is_reported and overlap.containment <= _MIN_CONTAINMENT:
            continue
        color_similarity = _compare_colors(track, detection)
        if track.is_reported or color_similarity > _MIN_COLOR_SIMILARITY:
            affinities[row, column] = 2 * overlap.iou + color_similarity
            if track.position is not None and detection.position is not None:
                distance = np.linalg.norm(track.position - detection.position)
                affinities[row, column] += 2 / (1 + distance / _POSITION_SCALE)
    pairs = zip(*linear_sum_assignment(affinities, maximize=True), strict=True)
    return {int(row): int(column) for row, column in pairs if affinities[row, column] > 0}


def is_superseded(track: Track, detections: Sequence[Track]) -> bool:
    """Whether a reported track lies within a detection that does not continue it, as a fragment does."""
    return track.is_reported and any(
        compute_overlap(track, each).containment > _SUPERSEDED_CONTAINMENT for each in detections
    )


def compute_overlap(first: Track, second: Track) -> MaskOverlap:
    """Of two masks that have been propagated to the same frame, whether visible or not."""
    rasters = [raster for track in (first, second) if (raster := track.mask.raster)]
    if len(rasters) < 2:
        return MaskOverlap(0.0, 0.0)
    left, top = (max(roi[axis] for _, roi in rasters) for axis in (0, 1))
    right, bottom = (min(roi[axis] + roi[2 + axis] for _, roi in rasters) for axis in (0, 1))
    if right <= left or bottom <= top:
        return MaskOverlap(0.0, 0.0)
    crops = [
        labels[Roi(left - roi.x_offset, top - roi.y_offset, right - left, bottom - top).slices] > 0
        for labels, roi in rasters
    ]
    intersection = int(np.count_nonzero(crops[0] & crops[1]))
    areas = [max(int(np.count_nonzero(labels)), 1) for labels, _ in rasters]
    return MaskOverlap(intersection / (sum(areas) - intersection), intersection / min(areas))


def _compare_colors(first: Track, second: Track) -> float:
    """The Bhattacharyya coefficient of the two foregrounds' color histograms, from 0 to 1."""
    histograms = [
        cv2.calcHist([mask.template], [0, 1, 2], mask.foreground.view(np.uint8), [5] * 3, [0, 256] * 3)
        for mask in (first.mask, second.mask)
    ]
    return 1 - cv2.compareHist(histograms[0], histograms[1], cv2.HISTCMP_BHATTACHARYYA) ** 2
