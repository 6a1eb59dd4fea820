import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation, Slerp

from oiparts_ros.errors import InputError
from oiparts_ros.geometry.transforms import (
    NO_TRANSFORM,
    TransformBuffer,
    convert_to_matrix,
    convert_to_quaternion,
    create_transform,
    interpolate_poses,
)
from oiparts_ros.results import Pose, Quaternion, Vector

SECOND = 10**9


def create_pose(seed):
    random = np.random.default_rng(seed)
    return Pose(Vector(*random.normal(size=3)), Quaternion(*Rotation.random(rng=random).as_quat()))


poses = st.builds(create_pose, st.integers(0, 10**6))


@given(poses, poses, st.floats(0, 1))
def test_interpolation_agrees_with_scipy(before, after, fraction):
    pose = interpolate_poses(before, after, fraction)
    expected = Slerp([0, 1], Rotation.from_quat([before.orientation, after.orientation]))(fraction)
    assert (Rotation.from_quat(pose.orientation) * expected.inv()).magnitude() < 1e-6
    np.testing.assert_allclose(
        pose.position, np.average([before[0], after[0]], 0, [1 - fraction, fraction]), atol=1e-9
    )


@given(poses, poses, poses, poses)
def test_a_lookup_composes_static_and_moving_edges_across_branches(start, end, mount, table):
    buffer = TransformBuffer()
    buffer.add_transform("base", "wrist", 1_200_000_000, end, is_static=False)
    buffer.add_transform("base", "wrist", SECOND, start, is_static=False)  # out of order
    buffer.add_transform("/wrist", "/camera", 0, mount, is_static=True)
    buffer.add_transform("base", "table", 0, table, is_static=True)
    wrist = create_transform(*interpolate_poses(start, end, 0.25))
    expected = np.linalg.inv(create_transform(*table)) @ wrist @ create_transform(*mount)
    np.testing.assert_allclose(buffer.look_up("table", "camera", 1_050_000_000), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("target", "seconds", "message"),
    [("base", 51.5, r"is -0\.500 s"), ("base", 49, r"is \+1\.000 s"), ("map", 50, "no transform connects")],
)
def test_there_is_no_extrapolation_and_no_guess(target, seconds, message):
    buffer = TransformBuffer()
    for stamp in (50 * SECOND, 51 * SECOND):
        buffer.add_transform("base", "camera", stamp, create_pose(0), is_static=False)
    buffer.add_transform("base", "camera", 52 * SECOND, Pose(), is_static=False)  # NaN, so ignored
    with pytest.raises(InputError, match=message) as raised:
        buffer.look_up(target, "camera", round(seconds * SECOND))
    assert raised.value.code == NO_TRANSFORM


def test_old_samples_expire_and_time_going_back_starts_anew():
    buffer = TransformBuffer()
    for seconds in range(100):
        buffer.add_transform("base", "camera", seconds * SECOND, create_pose(1), is_static=False)
    with pytest.raises(InputError):
        buffer.look_up("base", "camera", 10 * SECOND)
    buffer.add_transform("base", "camera", 80 * SECOND, create_pose(2), is_static=False)
    np.testing.assert_allclose(
        buffer.look_up("base", "camera", 80 * SECOND), create_transform(*create_pose(2))
    )
    with pytest.raises(InputError):
        buffer.look_up("base", "camera", 90 * SECOND)


def test_a_cycle_of_frames_is_an_error_and_not_a_hang():
    buffer = TransformBuffer()
    for parent, child in ("ab", "ba"):
        buffer.add_transform(parent, child, 0, create_pose(0), is_static=True)
    with pytest.raises(InputError, match="no transform connects"):
        buffer.look_up("map", "a", 0)


@given(st.tuples(*[st.floats(-4, 4)] * 3) | st.sampled_from([(0, 0, 0), (np.pi, 0, 0), (0, 0, -np.pi)]))
def test_rotation_conversions_agree_with_scipy(vector):
    rotation = Rotation.from_rotvec(vector)
    np.testing.assert_allclose(convert_to_matrix(rotation.as_quat()), rotation.as_matrix(), atol=1e-9)
    assert (
        Rotation.from_quat(convert_to_quaternion(rotation.as_matrix())) * rotation.inv()
    ).magnitude() < 1e-4


def test_frames_that_are_no_longer_published_are_removed():
    buffer = TransformBuffer()
    buffer.add_transform("base", "table", 0, create_pose(0), is_static=True)
    for track_id in range(100):
        buffer.add_transform("base", f"mug_{track_id}", track_id * SECOND, create_pose(0), is_static=False)
    buffer.look_up("table", "mug_99", 99 * SECOND)
    with pytest.raises(InputError, match="no transform connects"):
        buffer.look_up("table", "mug_0", 0)
