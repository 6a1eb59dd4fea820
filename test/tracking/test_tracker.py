"""The tracker's logic on simulated videos. test/detection runs it with the real detector."""

import weakref
from dataclasses import replace

import numpy as np
import pytest
from helpers.library_fixtures import add_to_catalog
from helpers.rendering import (
    CAMERA,
    compute_angle_degrees,
    create_result,
    create_rotation,
    get_axes,
    render_cylinder,
    render_plate,
)
from helpers.sprites import ColorDetector, DelayedExecutor, render_frame
from helpers.synthetic_frames import compute_iou, create_empty_frame
from scipy.spatial.transform import Rotation

from oiparts_ros.errors import InputError
from oiparts_ros.geometry.calibrated_depth import CalibratedDepth
from oiparts_ros.geometry.poses import locate_in_frame
from oiparts_ros.geometry.transforms import create_transform
from oiparts_ros.library.objects import View
from oiparts_ros.tracking import Tracker
from oiparts_ros.tracking.frames import VideoFrame
from oiparts_ros.tracking.jobs import KeyFrameJob
from oiparts_ros.tracking.smoothing import PoseEstimator

CENTER = (300, 240)


class Video:
    """Feeds a tracker at 30 Hz."""

    def __init__(self, executor=None, **options):
        self.detector = ColorDetector.create()
        self.script = self.detector.script
        self.tracker = Tracker(lambda: self.detector, executor, **options)
        self.stamp = 100.0

    def update(self, rgb, interval=1 / 30, **arguments):
        self.stamp += interval
        return self.tracker.update(rgb, stamp=self.stamp, **arguments)

    def show(self, *centers, interval=1 / 30, **options):
        """The track ids in a frame with sprites at `centers`, from left to right."""
        return get_track_ids(self.update(render_frame(*centers, **options)[0], interval))


def get_track_ids(result):
    bodies = sorted((part for part in result.parts if part.name == "body"), key=lambda part: part.roi)
    return [part.track_id for part in bodies]


@pytest.fixture
def video():
    return Video()


def test_masks_follow_moving_objects_under_a_moving_camera(video):
    ages = []
    for index in range(45):
        rgb, labels = render_frame((100 + 4 * index, 120), (520 - 3 * index, 300 + index), pan=2 * index)
        result = video.update(rgb)
        assert get_track_ids(result) == [1, 2]
        assert compute_iou(result.labels == 1, labels == 1) > 0.85
        assert compute_iou(result.labels == 2, labels == 2) > 0.6
        ages.append(result.parts[0].detection_age)
    assert ages.count(0) == len(video.script.calls) <= 4
    assert 0.5 < max(ages) < 1


def test_the_same_frames_give_the_same_results():
    frames = [render_frame((200 + 3.3 * index, 200), pan=index)[0] for index in range(8)]
    first, second = ([video.update(rgb).labels for rgb in frames] for video in (Video(), Video()))
    assert first[-1].any()
    np.testing.assert_array_equal(first, second)


def test_an_object_that_is_taken_away_ends_at_once_even_while_the_model_is_busy():
    video = Video(executor := DelayedExecutor())
    assert video.show(CENTER) == video.show(CENTER) == [1]
    assert video.show() == []
    assert executor.wait_count == 1  # for the first frame


def test_an_object_that_is_covered_in_its_own_color_ends_at_once():
    video, (rgb, labels) = Video(DelayedExecutor()), render_frame(CENTER)
    assert video.update(rgb).parts
    covered = rgb.copy()
    covered[200:280, 250:350] = np.median(rgb[labels == 1], axis=0)
    assert not video.update(covered).parts


def test_an_id_survives_a_passing_occluder_which_is_never_labeled():
    video, (rgb, labels) = Video(DelayedExecutor()), render_frame(CENTER)
    track_ids = []
    for left in range(60, 400, 10):
        covered = rgb.copy()
        covered[150:330, left : left + 130] = 200, 180, 160
        result = video.update(covered)
        assert (result.labels[:, left + 14 : left + 116] > 0).sum() < 0.1 * (labels > 0).sum()
        track_ids.append(get_track_ids(result))
    assert track_ids[0] == track_ids[-1] == [1]
    assert [] in track_ids
    assert compute_iou(result.labels > 0, labels > 0) > 0.9


def test_an_id_survives_a_short_exit_from_the_view(video):
    path = [*range(560, 720, 8), *range(720, 500, -8)]
    results = [video.update(render_frame((x, 240))[0]) for x in path]
    assert not results[20].parts
    assert any(part.truncated for part in results[7].parts)
    assert not any(part.truncated for part in results[-1].parts)
    assert get_track_ids(results[-1]) == [1]


def test_depth_tells_identical_objects_apart_when_the_camera_jumps(video):
    def show(shift, *centers):
        depth, camera_pose = (
            np.ones((480, 640), np.float32),
            create_transform((shift / 600, 0, 0), (0, 0, 0, 1)),
        )
        rgb = render_frame(*((x - shift, y) for x, y in centers))[0]
        return get_track_ids(video.update(rgb, 1.0, depth=depth, intrinsics=CAMERA, camera_pose=camera_pose))

    assert show(0, (300, 240), (500, 240)) == [1, 2]
    assert show(-440, (-250, 240)) == [1]  # nothing says otherwise
    video.tracker.reset()
    assert show(0, (300, 240), (500, 240)) == [3, 4]
    assert show(380, (500, 240)) == [4]


def test_a_background_detection_is_carried_to_the_newest_frame():
    video = Video(executor := DelayedExecutor())
    for _ in range(10):
        assert video.show((100, 100)) == [1]
    for index in range(14):
        assert video.show((100, 100), (300 + 5 * index, 300)) == [1]
    executor.finish()
    rgb, labels = render_frame((100, 100), (370, 300))
    result = video.update(rgb)
    assert get_track_ids(result) == [1, 2]
    assert compute_iou(result.labels > 0, labels > 0) > 0.9
    assert result.parts[-1].detection_age == pytest.approx(14 / 30)
    assert executor.wait_count == 1


@pytest.mark.parametrize("cause", ["cut", "pause", "equal stamp", "earlier stamp", "resolution"])
def test_a_frame_that_cannot_be_tracked_gets_its_own_detection(cause):
    video = Video(DelayedExecutor())
    video.update(create_empty_frame() // 4 if cause == "cut" else render_frame()[0])
    interval = {"pause": 1.0, "equal stamp": 0, "earlier stamp": -5}.get(cause, 1 / 30)
    assert video.show(
        CENTER, interval=interval, size=(320, 240) if cause == "resolution" else (640, 480)
    ) == [1]


def test_a_gap_among_the_frames_dropped_during_a_long_wait_causes_no_further_wait():
    video = Video(executor := DelayedExecutor())
    video.show(CENTER)
    video.stamp += 25
    video.tracker.advance(render_frame(CENTER)[0], video.stamp)
    assert video.show(CENTER) == [1]
    assert executor.wait_count == 1


def test_an_id_ends_when_the_camera_pauses_for_long(video):
    assert [video.show(CENTER, interval=interval) for interval in (1, 9, 11)] == [[1], [1], [2]]


def test_a_track_is_harder_to_start_than_to_keep(video):
    video.script.is_weak = True
    assert video.show(CENTER) == []
    video.script.is_weak = False
    assert video.show(CENTER, interval=1) == [1]
    video.script.is_weak = True
    assert [video.show(CENTER, pan=4 * step, interval=0.35) for step in range(1, 8)] == [[1]] * 7
    assert video.script.calls.count("search") > 3


def test_a_track_that_the_model_stops_confirming_ends(video):
    video.show(CENTER)
    video.script.is_blind = True
    track_ids = [video.show(CENTER, interval=0.25) for _ in range(40)]
    assert track_ids[0] == [1]
    assert track_ids[-1] == []


def test_a_slow_search_throttles_the_frames_and_is_followed_by_a_verification():
    video = Video(executor := DelayedExecutor())
    executor.is_slow, ages = True, []
    for index in range(1, 250):  # each search takes 40 s
        if index % 100 in (0, 3):
            executor.finish()
        ages.append(video.update(render_frame(CENTER, pan=index % 20)[0], 0.4).parts[0].detection_age)
        if index == 35:
            assert not any(executor.timeouts)
    assert max(executor.timeouts) == 0.2
    assert video.script.calls == ["search", *2 * ["search", "verify"]]
    assert max(ages) < 45
    assert executor.wait_count == 1


def test_a_track_expires_without_a_wait_and_the_pending_search_continues_it():
    video = Video(executor := DelayedExecutor())
    executor.is_slow, still = True, render_frame(CENTER)[0]
    video.update(still)
    ages = [part.detection_age for _ in range(9) for part in video.update(still, 0.4).parts]
    for index in range(1, 146):
        result = video.update(render_frame(CENTER, pan=6 + index % 2)[0], 0.4)
        ages += [part.detection_age for part in result.parts]
    assert 59 < max(ages) <= 60
    assert not result.parts
    executor.finish()
    assert video.show(CENTER, pan=7) == [1]
    assert executor.wait_count == 1


def test_a_model_slower_than_the_age_limit_makes_the_frame_wait():
    video = Video(executor := DelayedExecutor())
    video.show(CENTER)
    video.stamp += 70  # the duration of that detection
    video.tracker.advance(rgb := render_frame(CENTER)[0], video.stamp)
    assert video.update(rgb).parts[0].detection_age == 0
    assert executor.wait_count == 2


def test_a_long_search_follows_a_moving_object_in_bounded_memory():
    frames = [render_frame((200 + step, 240))[0] for step in range(60)]
    frame = VideoFrame.from_image(frames[0], 0.0, None)
    job, references = KeyFrameJob(frame, [], is_search=True), []
    for index in range(1, 296):
        frame = VideoFrame.from_image(frames[59 - abs(index % 118 - 59)], index / 30, frame)
        job.add_frame(frame)
        references.append(weakref.ref(frame))
    assert 32 <= sum(reference() is not None for reference in references) <= 64
    job.run(ColorDetector.create(), frames[0])
    (detection,) = job.get_detections(frame)
    assert detection.rasterize().roi.x_offset == pytest.approx(259 - 35, abs=2)


@pytest.mark.parametrize("image_count", [64, 2])
def test_a_fast_object_keeps_its_id_however_few_images_a_search_retains(image_count, monkeypatch):
    monkeypatch.setattr("oiparts_ros.tracking.jobs._MAX_HISTORY_IMAGES", image_count)
    video = Video(executor := DelayedExecutor())
    for index in range(85):
        if index % 20 == 0:
            executor.finish()
        result = video.update(render_frame((100 + 5 * index, 240))[0])
        assert get_track_ids(result) == [1]
    assert result.parts[0].detection_age < 1.5


def test_a_fast_object_that_appears_during_a_stream_is_found():
    video = Video(executor := DelayedExecutor())
    video.show()
    for index in range(20):
        assert video.show((100 + 7 * index, 240)) == []
    executor.finish()
    assert video.show((240, 240)) == [1]


def test_one_contrary_detection_does_not_relabel_a_part_but_several_do(video):
    has_handle = []
    for step in range(22):
        video.script.hides_handle = step >= 10
        result = video.update(render_frame(CENTER, pan=4 * step)[0], 0.35)
        if result.parts[0].detection_age == 0 and step >= 10:
            has_handle.append(sum(part.area for part in result.parts if part.name == "handle") > 200)
    assert has_handle[0]
    assert not has_handle[-1]


def test_changes_to_what_is_taught_take_effect_in_the_next_frame():
    video = Video(DelayedExecutor())
    video.show(CENTER)
    video.detector = video.detector.with_catalog(video.detector.catalog.with_object_name("mug", "cup"))
    assert {(part.object, part.track_id) for part in video.update(render_frame(CENTER)[0]).parts} == {
        ("cup", 1)
    }
    active = video.detector
    video.detector = replace(active, active_objects=())
    assert video.show(CENTER) == []
    video.detector = active
    assert video.show(CENTER) == [1]
    video.detector = active.with_catalog(active.catalog.without_object("cup"))
    assert video.show(CENTER) == []


def test_a_frame_waits_for_a_new_object_but_not_for_one_that_is_forgotten_or_renamed():
    video = Video(executor := DelayedExecutor())
    video.show(CENTER)
    catalog = add_to_catalog(video.detector.catalog, "bowl", "rim")
    without_bowl = catalog.without_object("bowl")
    for changed in (catalog, without_bowl, without_bowl.with_object_name("mug", "cup")):
        video.detector = video.detector.with_catalog(changed)
        assert video.show(CENTER) == [1]
        assert executor.wait_count == 2


def test_a_slow_search_after_teaching_stops_only_the_tracks_of_the_changed_object():
    video = Video(executor := DelayedExecutor())
    video.show(CENTER)
    executor.is_slow = True
    video.detector = video.detector.with_catalog(add_to_catalog(video.detector.catalog, "bowl", "rim"))
    assert video.show(CENTER) == [1]
    negative = View.from_negative(create_empty_frame(), None)
    catalog = video.detector.catalog.with_views("mug", (negative,), add=True, replace=False)
    video.detector = video.detector.with_catalog(catalog)
    assert video.show(CENTER) == []
    video.detector = video.detector.with_catalog(add_to_catalog(catalog, "jar", "lid"))
    assert video.show(CENTER) == []
    executor.finish()
    assert video.show(CENTER) == [1]
    assert executor.wait_count == 1


def test_the_first_object_is_awaited_however_slow_its_search_is():
    video = Video(executor := DelayedExecutor())
    executor.is_slow, taught = True, video.detector
    video.detector = taught.with_catalog(taught.catalog.without_object("mug"))
    assert video.show(CENTER) == []
    video.detector = taught
    assert video.show(CENTER) == [1]


def test_a_static_noisy_scene_is_steady_and_needs_no_further_search(video):
    (rgb, labels), random = render_frame(CENTER), np.random.default_rng(0)
    depth = np.where(labels > 0, 0.6, 0.8) + np.linspace(0, 0.1, 640)
    noise = random.normal(0, 1, (8, 580, 640, 3)).astype(np.float32)
    results = []
    for index in range(100):
        sample = noise[index % 8, index : index + 480]
        noisy_rgb = (rgb + 3 * sample).clip(0, 255).astype(np.uint8)
        noisy_depth = depth + 0.0015 * sample[::-1, :, 0]
        results.append(video.update(noisy_rgb, 1 / 20, depth=noisy_depth, intrinsics=CAMERA))
    assert video.script.calls == ["search", "verify"]
    assert all(np.array_equal(result.labels, results[0].labels) for result in results)
    for parts in zip(*(result.parts for result in results), strict=True):
        assert np.ptp([part.pose.position for part in parts], axis=0).max() < 0.002
        assert len({part.has_axis for part in parts}) == 1
        axes = [get_axes(part) for part in parts]
        assert all(np.trace(each.T @ axes[0]) > 1 + 2 * np.cos(np.radians(3)) for each in axes)


def test_poses_do_not_lag_and_stay_put_in_a_fixed_frame():
    moving, fixed = Video(), Video()
    positions = []
    for index in range(15):
        rgb, labels = render_frame((400 - 6 * index, 240), pan=6 * index)
        arguments = {"depth": np.where(labels > 0, 0.6, 0.9), "intrinsics": CAMERA}
        handle = moving.update(rgb, **arguments).parts[1]
        assert handle.pose.position.x == pytest.approx((400 - 6 * index + 28 - 320) / 1000, abs=0.003)
        camera_pose = create_transform((0.006 * index, 0, 1), (1, 0, 0, 0))
        handle = fixed.update(rgb, camera_pose=camera_pose, **arguments).parts[1]
        positions.append(handle.pose.position)
    np.testing.assert_allclose(positions, [(0.108, 0, 0.4)] * 15, atol=0.003)
    assert handle.approach.x < -0.9
    assert compute_angle_degrees(get_axes(handle)[:, 0], np.array([1, 0, 0])) < 3


def test_many_moving_objects_take_turns_in_pose_measurement_without_lag(video, monkeypatch):
    measured_counts = []

    def locate_and_count(result, *arguments):
        measured_counts.append(len({part.track_id for part in result.parts}))
        return locate_in_frame(result, *arguments)

    monkeypatch.setattr("oiparts_ros.tracking.smoothing.locate_in_frame", locate_and_count)
    for index in range(12):
        centers = [(x + 7 * index, y) for x in (70, 200, 330, 460) for y in (120, 340)]
        rgb, labels = render_frame(*centers, pan=-7 * index)
        result = video.update(rgb, depth=np.where(labels > 0, 0.6, 0.9), intrinsics=CAMERA)
        actual = sorted(part.pose.position.x for part in result.parts if part.name == "handle")
        assert actual == pytest.approx([(x + 28 - 320) / 1000 for x, _ in centers], abs=0.003)
        assert [part.instance for part in result.parts] == sorted(2 * [*range(1, 9)])
    assert max(measured_counts[1:]) == 3


def test_without_tracking_every_frame_is_detected():
    video = Video(tracking=False)
    assert [video.show(CENTER) for _ in range(3)] == [[0]] * 3
    assert video.script.calls == ["search"] * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"stamp": float("nan")}, "stamp must be a finite"),
        ({"depth": np.ones((480, 640))}, "both depth and intrinsics"),
        ({"camera_pose": np.eye(3)}, "4 x 4"),
        ({"camera_pose": 2 * np.eye(4)}, "not a rigid transform"),
    ],
)
def test_invalid_arguments_are_refused_and_change_nothing(video, arguments, message):
    video.show(CENTER)
    with pytest.raises(InputError, match=message):
        video.tracker.update(render_frame()[0], **{"stamp": 0.0} | arguments)
    assert video.show(CENTER) == [1]


@pytest.mark.parametrize("size", [(1, 1), (3, 700), (700, 2), (40, 30), (1280, 720)])
def test_any_image_size_can_be_tracked(video, size):
    results = [video.update(render_frame((300 + step, 240), pan=3 * step, size=size)[0]) for step in range(3)]
    assert results[-1].labels.shape == size[::-1]


def test_a_turning_part_is_followed_without_a_flip():
    estimator, errors = PoseEstimator(), []
    for index in range(70):  # 120 degrees a second
        axes = create_rotation(spin=4 * index, tilt=20)
        shape = render_plate(np.array([0, 0, 0.6]), axes)
        result = create_result(shape)
        result = replace(result, parts=(replace(result.parts[0], track_id=1),))
        (part,) = estimator.update(result, index / 30, CalibratedDepth(shape, CAMERA, shape.shape)).parts
        assert part.has_axis
        errors.append(np.degrees(np.arccos(min(get_axes(part)[:, 0] @ axes[:, 0], 1))))
    assert max(errors) < 8


def test_a_small_part_keeps_its_orientation_under_depth_noise():
    shape = render_cylinder(np.array([0.1, 0, 0.7]), create_rotation(spin=30, tilt=30), 0.02, 0.004)
    result = create_result(shape)
    result = replace(result, parts=(replace(result.parts[0], track_id=1),))
    estimator, random, orientations = PoseEstimator(), np.random.default_rng(0), []
    for index in range(35):
        depth = shape + 0.003 * random.standard_normal(shape.shape, np.float32)
        (part,) = estimator.update(result, index / 10, CalibratedDepth(depth, CAMERA, shape.shape)).parts
        orientations.append(part.pose.orientation)
    rotations = Rotation.from_quat(orientations)
    assert np.degrees((rotations * rotations.mean().inv()).magnitude()).max() < 3
