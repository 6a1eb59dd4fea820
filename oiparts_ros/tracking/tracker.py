"""The per-camera step of the node and the replay: from a frame to masks, and then to poses."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import replace
from itertools import count
from math import inf, isfinite
from typing import Any

from oiparts_ros.arrays import Depth, Rgb
from oiparts_ros.detection import Detector, ResultBuilder
from oiparts_ros.errors import InputError
from oiparts_ros.geometry import Intrinsics
from oiparts_ros.geometry.calibrated_depth import CalibratedDepth
from oiparts_ros.geometry.transforms import Transform
from oiparts_ros.library.objects import check_rgb
from oiparts_ros.limits import MAX_INSTANCES
from oiparts_ros.results import Result
from oiparts_ros.tracking.frames import IDLE_INTERVAL, MAX_FRAME_INTERVAL, VideoFrame
from oiparts_ros.tracking.jobs import KeyFrameJob
from oiparts_ros.tracking.smoothing import PoseEstimator
from oiparts_ros.tracking.tracks import Track, associate, is_superseded, propagate_tracks
from oiparts_ros.utils.profiling import profile_stage

type DepthSource = Callable[[], CalibratedDepth | None]

# All in seconds between stamps.
MAX_DETECTION_AGE = 60.0  # a track that the model has not confirmed for longer is not reported
_SLOW_JOB_AGE = MAX_DETECTION_AGE / 4  # a job that runs for longer throttles the frames
_MAX_HIDDEN_TIME = 10.0  # a track that is not reported for longer ends
_SEARCH_INTERVAL = 0.65  # between key frames, while the scene changes
_REFRESH_INTERVAL = 4.0  # between verifications of the tracks, while it does not

# The seconds for which a frame that can be tracked waits for the model:
_NEW_TARGET_TIMEOUT = 2.0  # after teaching, so that its result shows what was just taught
_THROTTLE_TIMEOUT = 0.2  # during a slow job, which then gets the CPU time of the frames that are dropped

_MAX_MISSES = 2  # consecutive searches that do not find a visible track


class Tracker:
    """Follows the taught objects in one camera's frames. Get one from `Segmenter.create_tracker`.

    `update` is `update_masks` and then `update_poses`. The node calls the two on separate threads, so that
    masks never wait for depth.

    Args:
        get_detector: returns the detector for what is taught now.
        executor: runs the model. With one, a frame that can be tracked does not wait for a detection.
            Without one, the results depend on the frames and stamps alone.
        tracking: False detects every frame on its own.
    """

    def __init__(
        self, get_detector: Callable[[], Detector], executor: Executor | None = None, *, tracking: bool = True
    ) -> None:
        self._get_detector, self._executor, self._is_tracking = get_detector, executor, tracking
        self._detector = get_detector()
        self._track_ids = count(1)
        self._is_search_due = False
        self._has_new_target = False  # an object was taught, changed or activated since the last job began
        self._pending: tuple[KeyFrameJob, Future[None]] | None = None
        self.reset()

    def reset(self) -> None:
        """End all tracks. Their ids are not used again."""
        self._cancel_job()
        self._tracks: list[Track] = []
        self._frame: VideoFrame | None = None
        self._searched_frame: VideoFrame | None = None  # None if the next frame needs its own detection
        self._last_job_stamp = self._propagation_stamp = -inf
        self._poses = PoseEstimator()

    def update(
        self,
        rgb: Rgb,
        *,
        stamp: float,
        depth: Depth | None = None,
        intrinsics: Intrinsics | None = None,
        camera_pose: Transform | None = None,
    ) -> Result:
        """The taught parts in the camera's next frame.

        Args:
            rgb: (H, W, 3) uint8.
            stamp: when the frame was taken, in seconds.
            depth: (H, W) meters, aligned to `rgb`. With `intrinsics`, it gives the parts poses.
            camera_pose: (4, 4) from the optical frame to a fixed frame, in which the poses then are.
        """
        check_rgb(rgb)
        calibrated_depth = CalibratedDepth.from_arguments(rgb.shape, depth, intrinsics, camera_pose)
        return self.update_poses(
            self.update_masks(rgb, stamp, lambda: calibrated_depth), stamp, calibrated_depth
        )

    def update_masks(self, rgb: Rgb, stamp: float, get_depth: DepthSource = lambda: None) -> Result:
        """The parts without poses. The frame's depth only serves to tell similar objects apart."""
        if not self._is_tracking:
            return self._submit(self._get_detector().detect, rgb).result()
        # Only a frame with output counts as a still. Dropped frames have gaps after a long wait, and waiting
        # again for that reason would never end.
        if self._frame and isfinite(stamp) and not 0 < stamp - self._frame.stamp <= MAX_FRAME_INTERVAL:
            self._suspend_tracks()
        frame = self.advance(rgb, stamp)
        job_age = stamp - self._last_job_stamp
        if job_age > MAX_DETECTION_AGE and (self._pending or self._has_reported_track):
            self._suspend_tracks()  # the model is too slow to run in the background
        if self._pending and self._wait_for_job(_THROTTLE_TIMEOUT if job_age > _SLOW_JOB_AGE else 0):
            self._finish_job(frame, get_depth)
        self._tracks = [
            replace(track, is_suspended=True)
            if stamp - track.confirmation_stamp > MAX_DETECTION_AGE
            else track
            for track in self._tracks
        ]
        must_wait = self._searched_frame is None
        if must_wait or (self._pending is None and self._is_job_due(frame)):
            self._start_job(rgb, frame, is_search=must_wait or self._is_search_next(frame))
            timeout = _NEW_TARGET_TIMEOUT if self._has_new_target else 0
            if must_wait or self._wait_for_job(timeout):
                self._finish_job(frame, get_depth)
            self._has_new_target = False
        return self._build_result(frame)

    def update_poses(self, result: Result, stamp: float, calibrated_depth: CalibratedDepth | None) -> Result:
        """`result` from `update_masks`, with smoothed poses if there is a `calibrated_depth`."""
        if calibrated_depth is None:
            return result
        with profile_stage("locating"):
            return self._poses.update(result, stamp, calibrated_depth)

    def advance(self, rgb: Rgb, stamp: float) -> VideoFrame:
        """Follow the tracks into a frame without running the model: all that a frame without output needs."""
        if not isfinite(stamp):
            raise InputError(f"stamp must be a finite number of seconds, not {stamp}")
        if self._frame and (stamp < self._frame.stamp or rgb.shape[1::-1] != self._frame.size):
            self.reset()
        self._follow_detector()
        with profile_stage("tracking"):
            self._frame = frame = VideoFrame.from_image(rgb, stamp, self._frame)
            if frame.flow is not None or stamp - self._propagation_stamp >= IDLE_INTERVAL:
                self._tracks, self._propagation_stamp = propagate_tracks(self._tracks, frame), stamp
        if frame.is_cut and not self._has_reported_track:
            self._suspend_tracks()
        self._is_search_due |= frame.has_new_content
        self._tracks = [
            replace(track, last_seen_stamp=stamp) if track.is_reported else track
            for track in self._tracks
            if track.is_reported or stamp - track.last_seen_stamp <= _MAX_HIDDEN_TIME
        ]
        if self._pending:
            self._pending[0].add_frame(frame)
        return frame

    @property
    def _has_reported_track(self) -> bool:
        return any(track.is_reported for track in self._tracks)

    def _follow_detector(self) -> None:
        """Apply a change to what is taught. Only unchanged objects stay tracked without a search."""
        if (detector := self._get_detector()) is self._detector:
            return
        old_targets, targets = map(_collect_search_targets, (self._detector, detector))
        unchanged_keys = {key for key, target in targets.items() if target == old_targets.get(key)}
        if targets and not old_targets:
            self._searched_frame = None  # no frame has been searched for any object
        self._cancel_job()
        self._detector, self._is_search_due = detector, True
        self._has_new_target |= len(unchanged_keys) < len(targets)
        # Part ids survive a rename and a change of the views.
        objects = {id_: taught for taught in detector.catalog.objects.values() for id_ in taught.ids.values()}
        tracks, self._tracks = self._tracks, []
        for track in tracks:
            if taught := objects.get(key := min(track.instance.taught.ids.values())):
                is_suspended = track.is_suspended or key not in unchanged_keys
                instance = track.instance._replace(taught=taught)
                self._tracks.append(replace(track, instance=instance, is_suspended=is_suspended))

    def _suspend_tracks(self) -> None:
        """The next frame with output gets its own detection, which may continue the tracks."""
        self._tracks = [replace(track, is_suspended=True) for track in self._tracks]
        self._searched_frame = None
        self._cancel_job()

    def _has_scene_changed(self, frame: VideoFrame) -> bool:
        return self._is_search_due or not self._searched_frame or frame.differs_from(self._searched_frame)

    def _is_job_due(self, frame: VideoFrame) -> bool:
        elapsed = frame.stamp - self._last_job_stamp
        if self._is_search_due or (elapsed >= _SEARCH_INTERVAL and self._has_scene_changed(frame)):
            return True
        return elapsed >= _REFRESH_INTERVAL and self._has_reported_track

    def _is_search_next(self, frame: VideoFrame) -> bool:
        """After a slow search the tracks are verified first, since they could expire during the next one."""
        assert self._searched_frame
        is_verification_due = (
            self._searched_frame.stamp == self._last_job_stamp < frame.stamp - _SLOW_JOB_AGE
            and not self._has_new_target
            and self._has_reported_track
        )
        return not is_verification_due and self._has_scene_changed(frame)

    def _start_job(self, rgb: Rgb, frame: VideoFrame, *, is_search: bool) -> None:
        self._cancel_job()
        job = KeyFrameJob(frame, [track for track in self._tracks if track.rasterize()], is_search)
        future = self._submit(job.run, self._detector, rgb)
        self._pending, self._last_job_stamp = (job, future), frame.stamp
        if is_search:
            self._searched_frame, self._is_search_due = frame, False

    def _wait_for_job(self, timeout_s: float) -> bool:
        """Whether the pending job ends within `timeout_s`."""
        assert self._pending
        with suppress(TimeoutError):
            self._pending[1].exception(timeout_s)
        return self._pending[1].done()

    def _cancel_job(self) -> None:
        if self._pending:
            job, future = self._pending
            future.cancel()
            job.cancel_event.set()
            self._is_search_due |= job.is_search
        self._pending = None

    def _finish_job(self, frame: VideoFrame, get_depth: DepthSource) -> None:
        assert self._pending
        (job, future), self._pending = self._pending, None
        try:
            future.result()
        except Exception:
            self._suspend_tracks()
            raise
        if not job.is_search:
            self._is_search_due |= len(job.confirmed_ids) < len(job.known)
            self._tracks = [
                replace(track, confirmation_stamp=job.key_frame.stamp)
                if track.track_id in job.confirmed_ids
                else track
                for track in self._tracks
            ]
            return
        self._apply_search(job, frame, get_depth())

    def _apply_search(
        self, job: KeyFrameJob, frame: VideoFrame, calibrated_depth: CalibratedDepth | None
    ) -> None:
        tracks = [_measure_position(track, calibrated_depth) for track in self._tracks]
        detections = [_measure_position(each, calibrated_depth) for each in job.get_detections(frame)]
        # A long history has too few images to follow a fast object, so its detection may have been lost.
        lost_ids = {each.track_id for each in detections if not each.is_reported}
        lost_ids &= {track.track_id for track in tracks if track.is_reported}
        detections = [each for each in detections if each.track_id not in lost_ids]
        matches = associate(tracks, detections)
        self._tracks = []
        for index, detection in enumerate(detections):
            if index in matches:
                self._tracks.append(tracks[matches[index]].fuse(detection, frame))
            elif not detection.instance.is_weak:
                self._tracks.append(replace(detection, track_id=next(self._track_ids)))
        confirmed = list(self._tracks)
        for index, track in enumerate(tracks):
            if index in matches.values() or is_superseded(track, confirmed):
                continue
            if track.track_id in lost_ids:
                track = replace(track, confirmation_stamp=job.key_frame.stamp, miss_count=0)
            elif any(track.track_id == each.track_id for each in job.known):
                miss_count = track.miss_count + 1
                is_suspended = track.is_suspended or miss_count >= _MAX_MISSES
                track = replace(track, miss_count=miss_count, is_suspended=is_suspended)
            self._tracks.append(track)
        del self._tracks[2 * MAX_INSTANCES :]

    def _build_result(self, frame: VideoFrame) -> Result:
        builder = ResultBuilder(frame.size[::-1], self._detector.catalog.legend)
        for track in self._tracks:
            if instance := track.rasterize():
                age = frame.stamp - track.confirmation_stamp
                builder.add_instance(instance, track_id=track.track_id, detection_age=age)
        return builder.build()

    def _submit[T](self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        if self._executor:
            return self._executor.submit(function, *arguments)
        future: Future[T] = Future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


def _collect_search_targets(detector: Detector) -> dict[int, object]:
    """All that decides how `detector` finds each active object, except its name, by its lowest part id."""
    return {
        min(taught.ids.values()): (
            detector.min_evidence,
            list(taught.ids.items()),
            [(view.digest, view.parts) for view in taught.views],
        )
        for taught in detector.catalog.objects.values()
        if detector.is_active(taught.name)
    }


def _measure_position(track: Track, calibrated_depth: CalibratedDepth | None) -> Track:
    instance = track.rasterize()
    position = (
        calibrated_depth.locate_mask(instance.labels > 0, instance.roi)
        if calibrated_depth and instance
        else None
    )
    return track if position is None else replace(track, position=position)
