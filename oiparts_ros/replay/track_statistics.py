"""The steadiness of a replay's results over time: id switches, dropouts and pose jitter."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import degrees, dist, sqrt
from typing import NamedTuple

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict
from scipy.optimize import linear_sum_assignment
from scipy.spatial.transform import Rotation

from oiparts_ros.arrays import BACKGROUND, UNLABELED, Labels, compute_part_mask
from oiparts_ros.evaluation.metrics import MATCH_IOU
from oiparts_ros.geometry.transforms import interpolate_poses
from oiparts_ros.results import Pose, Result, Roi

_MAX_GAP_S = 1.0  # an object that is absent for longer starts a new trajectory
_MIN_LINK_IOU = 0.3  # of an object's bounding boxes in two frames
_SAME_ID_AFFINITY = 0.01  # links the boxes of one track if no overlap does


class TrackStatistics(BaseModel):
    """The `tracking` entry of replay.json. A value is None where it is undefined.

    A trajectory is one object over time. Its instances are linked by the overlap of their bounding boxes, or
    else by their track id, across gaps of at most one second. The first four values need no ground truth.

    Attributes:
        id_switches: how often a trajectory continues with another track id. None without tracking.
        dropouts: how often a trajectory is absent from one or more frames and then returns. A short
            occlusion counts too.
        position_jitter_mm: the root mean square distance of a part's position from the interpolation, at
            its stamp, between the previous and the next frame. Motion at a constant velocity adds nothing.
        orientation_jitter_deg: the same for the angle of its orientation.
        truth_id_switches: how often a ground-truth object is matched with another track id than at its last
            match. Such an object is a connected region of parts, and a match has a mask IoU above 0.5.
        truth_dropouts: how often a matched ground-truth object is unmatched in its next labeled frame.
    """

    model_config = ConfigDict(frozen=True)

    id_switches: int | None = None
    dropouts: int | None = None
    position_jitter_mm: float | None = None
    orientation_jitter_deg: float | None = None
    truth_id_switches: int | None = None
    truth_dropouts: int | None = None


class _Observation(NamedTuple):
    """One object in one frame."""

    object_name: str
    box: Roi
    track_id: int | None  # None for a ground-truth object without a match
    poses: dict[int, Pose]  # by part id


@dataclass(eq=False)
class _Trajectory:
    track_id: int | None = None  # the last one that was not None
    last_frame: int = 0  # among the frames that the linker has received
    # The stamps and observations of up to three consecutive frames, the newest last.
    samples: list[tuple[float, _Observation]] = field(default_factory=list)


class _TrajectoryLinker:
    """Links the observations of consecutive frames, and counts the interruptions of their trajectories."""

    def __init__(self) -> None:
        self.frame_count = self.id_switch_count = 0
        self.gap_count = 0  # returns after frames without an observation
        self.miss_count = 0  # observations that have lost their match
        self._trajectories: list[_Trajectory] = []

    def add_frame(self, stamp: float, observations: Sequence[_Observation]) -> list[_Trajectory]:
        """Returns the trajectory of each observation."""
        self.frame_count += 1
        candidates = [each for each in self._trajectories if 0 <= stamp - each.samples[-1][0] <= _MAX_GAP_S]
        affinities = np.reshape(
            [_compute_affinity(each.samples[-1][1], new) for new in observations for each in candidates],
            (len(observations), len(candidates)),
        )
        pairs = zip(*linear_sum_assignment(affinities, maximize=True), strict=True)
        links = {row: candidates[column] for row, column in pairs if affinities[row, column]}
        trajectories = [links.get(row) or _Trajectory() for row in range(len(observations))]
        for trajectory, observation in zip(trajectories, observations, strict=True):
            self._extend_trajectory(trajectory, stamp, observation)
        self._trajectories = list(dict.fromkeys(candidates + trajectories))
        return trajectories

    def _extend_trajectory(self, trajectory: _Trajectory, stamp: float, observation: _Observation) -> None:
        if trajectory.samples:
            was_matched = trajectory.samples[-1][1].track_id is not None
            self.miss_count += was_matched and observation.track_id is None
            if trajectory.last_frame < self.frame_count - 1:
                self.gap_count += 1
                trajectory.samples = []
        if observation.track_id is not None:
            self.id_switch_count += trajectory.track_id not in (None, observation.track_id)
            trajectory.track_id = observation.track_id
        trajectory.last_frame = self.frame_count
        trajectory.samples = [*trajectory.samples[-2:], (stamp, observation)]


class TrackEvaluator:
    """Computes the `TrackStatistics` of frames that are added in order, in constant memory."""

    def __init__(self, *, has_track_ids: bool) -> None:
        self._has_track_ids = has_track_ids
        self._predicted, self._ground_truth = _TrajectoryLinker(), _TrajectoryLinker()
        self._squared_residual_sums = np.zeros(2)  # in millimeters and degrees
        self._residual_count = 0

    def add_frame(self, stamp: float, result: Result, ground_truth: Labels | None = None) -> None:
        """`stamp` is in seconds. `ground_truth` is (H, W), with 0 for background and 255 for unlabeled."""
        for trajectory in self._predicted.add_frame(stamp, list(_observe_instances(result))):
            for residuals in _compute_pose_residuals(trajectory):
                self._squared_residual_sums += np.square(residuals)
                self._residual_count += 1
        if ground_truth is not None:
            self._ground_truth.add_frame(stamp, list(_observe_ground_truth(ground_truth, result)))

    def compute_statistics(self) -> TrackStatistics:
        has_ground_truth = self._ground_truth.frame_count > 0
        position_jitter, orientation_jitter = (
            round(sqrt(total / self._residual_count), 2) if self._residual_count else None
            for total in self._squared_residual_sums
        )
        return TrackStatistics(
            id_switches=self._predicted.id_switch_count if self._has_track_ids else None,
            dropouts=self._predicted.gap_count,
            position_jitter_mm=position_jitter,
            orientation_jitter_deg=orientation_jitter,
            truth_id_switches=(
                self._ground_truth.id_switch_count if has_ground_truth and self._has_track_ids else None
            ),
            truth_dropouts=self._ground_truth.miss_count if has_ground_truth else None,
        )


def _observe_instances(result: Result) -> Iterator[_Observation]:
    for instance in dict.fromkeys(part.instance for part in result.parts):
        parts = [part for part in result.parts if part.instance == instance]
        box = Roi(*cv2.boundingRect((result.instances == instance).view(np.uint8)))
        poses = {part.id: part.pose for part in parts if part.has_pose}
        yield _Observation(parts[0].object, box, parts[0].track_id, poses)


def _observe_ground_truth(ground_truth: Labels, result: Result) -> Iterator[_Observation]:
    track_ids = {part.instance: part.track_id for part in result.parts}
    predicted_areas = np.bincount(result.instances[ground_truth != UNLABELED], minlength=256)
    _, regions, statistics, _ = cv2.connectedComponentsWithStats(
        compute_part_mask(ground_truth).view(np.uint8)
    )
    for region, (*bounds, area) in enumerate(statistics[1:].tolist(), 1):
        box = Roi(*bounds)
        covering_instances = result.instances[box.slices][regions[box.slices] == region]
        intersections = np.bincount(covering_instances, minlength=256)
        ious = intersections / (area + predicted_areas - intersections)
        ious[BACKGROUND] = 0
        yield _Observation("", box, track_ids[int(ious.argmax())] if ious.max() > MATCH_IOU else None, {})


def _compute_affinity(previous: _Observation, current: _Observation) -> float:
    """Positive if `current` can continue the trajectory of `previous`."""
    if previous.object_name != current.object_name:
        return 0.0
    if (iou := _compute_box_iou(previous.box, current.box)) >= _MIN_LINK_IOU:
        return iou
    return _SAME_ID_AFFINITY if current.track_id and current.track_id == previous.track_id else 0.0


def _compute_box_iou(box: Roi, other_box: Roi) -> float:
    intersection = cv2.rectangleIntersectionArea(box, other_box)
    return intersection / (box.width * box.height + other_box.width * other_box.height - intersection)


def _compute_pose_residuals(trajectory: _Trajectory) -> Iterator[tuple[float, float]]:
    """For each part, the millimeters and degrees from its middle pose to the interpolation of the others."""
    if len(trajectory.samples) < 3:
        return
    (start, before), (stamp, middle), (end, after) = trajectory.samples
    fraction = (stamp - start) / (end - start) if end > start else 0.5
    for part_id in before.poses.keys() & middle.poses.keys() & after.poses.keys():
        actual = middle.poses[part_id]
        expected = interpolate_poses(before.poses[part_id], after.poses[part_id], fraction)
        rotation = Rotation.from_quat(expected.orientation).inv() * Rotation.from_quat(actual.orientation)
        yield 1000 * dist(expected.position, actual.position), degrees(rotation.magnitude())
