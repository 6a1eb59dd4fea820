import cv2
import numpy as np
import pytest
from helpers.rendering import (
    CAMERA,
    RAYS,
    compute_angle_degrees,
    create_result,
    create_rotation,
    get_axes,
    render_cylinder,
    render_plate,
    simulate_sensor,
)
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from oiparts_ros.errors import InputError
from oiparts_ros.geometry import Intrinsics, locate

CENTER = np.array([0.06, -0.04, 0.6])
POSES = [(0, 0), (90, 30), (35, -45), (160, 20)]


def compute_position_error(part, center=CENTER):
    return np.linalg.norm(np.subtract(part.pose.position, center))


@pytest.mark.parametrize("background", [1.5, 0.68, 0.3])
@pytest.mark.parametrize(("spin", "tilt"), POSES)
def test_plate_pose_is_robust_to_noise_missing_depth_and_a_dilated_mask(spin, tilt, background):
    axes = create_rotation(spin, tilt)
    shape = render_plate(CENTER, axes)
    (part,) = locate(create_result(shape, dilation=3), simulate_sensor(shape, background), CAMERA).parts
    assert (part.has_pose, part.has_axis) == (True, True)
    assert compute_position_error(part) < 0.003
    assert compute_angle_degrees(get_axes(part)[:, 0], axes[:, 0]) < 3
    assert compute_angle_degrees(get_axes(part)[:, 2], axes[:, 2]) < 3
    assert get_axes(part)[:, 2] @ CENTER < 0
    assert part.size == pytest.approx((0.16, 0.04, 0.005), abs=0.007)


@pytest.mark.parametrize("radius", [0.003, 0.012, 0.03])
@pytest.mark.parametrize(("spin", "tilt"), POSES[:3])
def test_cylinder_position_is_the_centroid_of_its_visible_surface(spin, tilt, radius):
    axes = create_rotation(spin, tilt)
    shape = render_cylinder(CENTER, axes, radius=radius)
    (part,) = locate(create_result(shape, dilation=2), simulate_sensor(shape), CAMERA).parts
    view_direction = CENTER - (CENTER @ axes[:, 0]) * axes[:, 0]
    assert (
        compute_position_error(
            part, CENTER - view_direction / np.linalg.norm(view_direction) * radius * np.pi / 4
        )
        < 0.003
    )
    assert compute_angle_degrees(get_axes(part)[:, 0], axes[:, 0]) < 3
    assert get_axes(part)[:, 2] @ CENTER < 0


def test_border_pixels_on_a_close_background_are_rejected():
    axes = create_rotation(20, 35)
    shape, table = render_plate(CENTER, axes), render_plate(CENTER + 0.02 * axes[:, 2], axes, 9, 9)
    (part,) = locate(create_result(shape, dilation=3), simulate_sensor(shape, table), CAMERA).parts
    assert compute_position_error(part) < 0.002
    assert part.size.z < 0.01


def test_a_large_region_of_missing_depth_does_not_bias_the_pose():
    axes = create_rotation(0, 35)
    shape = render_plate(CENTER, axes)
    depth, columns = simulate_sensor(shape), np.isfinite(shape).nonzero()[1]
    depth[:, : int(np.quantile(columns, 0.2))] = 0
    (part,) = locate(create_result(shape), depth, CAMERA).parts
    assert compute_position_error(part) < 0.002
    assert compute_angle_degrees(get_axes(part)[:, 0], axes[:, 0]) < 2


def test_background_seen_through_a_handle_is_rejected():
    outline, opening = (
        render_plate(CENTER, create_rotation(), 0.08, 0.05),
        render_plate(CENTER, create_rotation(), 0.05, 0.025),
    )
    (part,) = locate(
        create_result(outline), simulate_sensor(np.where(np.isnan(opening), outline, np.nan), 0.7), CAMERA
    ).parts
    assert compute_position_error(part) < 0.003


def test_a_ring_has_no_axis_and_its_surface_point_is_on_it():
    radii = np.linalg.norm(RAYS * CENTER[2] - CENTER, axis=-1)
    ring = np.where(abs(radii - 0.04) < 0.002, CENTER[2], np.nan)
    (part,) = locate(create_result(ring, dilation=1), simulate_sensor(ring), CAMERA).parts
    assert (part.has_pose, part.has_axis) == (True, False)
    assert compute_position_error(part) < 0.003
    assert np.linalg.norm(part.surface_point - CENTER) == pytest.approx(0.04, abs=0.003)


@pytest.mark.parametrize("length", [0.12, 0.04])
def test_axes_never_flip_while_two_instances_rotate_in_opposite_directions(length):
    previous, previous_axes = (), None
    for step, spin in enumerate(range(0, 400, 25)):
        shapes = [
            render_plate((x, 0, 0.6), create_rotation(sign * spin, 15), length)
            for x, sign in ((-0.1, 1), (0.1, -1))
        ]
        result = create_result(*shapes[:: (-1) ** step])  # instance numbers swap in every frame
        previous = locate(result, simulate_sensor(np.fmin(*shapes)), CAMERA, previous).parts
        axes = np.array([get_axes(part) for part in sorted(previous, key=lambda part: part.pose.position.x)])
        assert previous_axes is None or (axes * previous_axes).sum(axis=1).min() > 0.8
        previous_axes = axes


@pytest.mark.parametrize("size", [(320, 240), (1280, 960)])
def test_depth_and_calibration_may_have_other_resolutions(size):
    shape = render_plate(CENTER, create_rotation(30, 30))
    depth = cv2.resize(simulate_sensor(shape), size, interpolation=cv2.INTER_NEAREST_EXACT)
    (part,) = locate(create_result(shape), depth, Intrinsics(1200, 1200, 639.5, 479.5, 1280, 960)).parts
    assert compute_position_error(part) < 0.002


def test_a_transparent_part_with_depth_only_on_its_border_has_no_pose():
    shape = render_plate(CENTER, create_rotation())
    (part,) = locate(create_result(shape, dilation=2), np.where(np.isnan(shape), 1.0, 0.0), CAMERA).parts
    assert not part.has_pose
    assert np.isnan([*part.pose.position, *part.size, *part.surface_point]).all()


@pytest.mark.parametrize(
    ("depth", "camera", "message"),
    [
        (np.ones((480, 640), np.uint16), CAMERA, "meters"),
        (np.ones((480, 848)), CAMERA, "aligned"),
        (np.ones((480, 640)), None, "intrinsics"),
        (np.ones((480, 640)), Intrinsics(600, 600, 640, 360, 1280, 720), "calibration is 1280 x 720"),
    ],
)
def test_invalid_depth_inputs_are_rejected(depth, camera, message):
    with pytest.raises(InputError, match=message):
        locate(create_result(render_plate(CENTER, create_rotation())), depth, camera)


@pytest.mark.filterwarnings("error")
@given(
    arrays(bool, (6, 8)).filter(np.any),
    arrays(float, (6, 8), elements=st.sampled_from([0, np.nan, np.inf, -1, 1e-30, 0.5, 0.51, 60, 3e38])),
)
def test_any_mask_and_depth_give_a_finite_pose_or_none(mask, depth):
    (part,) = locate(create_result(np.where(mask, 1.0, np.nan)), depth, Intrinsics(50, 50, 4, 3)).parts
    assert np.isfinite([*part.pose.position, *part.size, *part.surface_point]).all() == part.has_pose
    assert np.linalg.norm(part.pose.orientation) == pytest.approx(1)


@pytest.mark.parametrize(("offset", "expected_length"), [((0.1, 0, 0), 0.16), ((0.3, 0, 0), 0.08)])
def test_a_pose_spans_a_narrow_gap_but_no_detached_surface(offset, expected_length):
    center = np.array([-0.15, 0, 0.7])
    shape = np.fmin(
        render_plate(center, create_rotation(), length=0.08),
        render_plate(center + offset, create_rotation(), length=0.04),
    )
    (part,) = locate(create_result(shape), simulate_sensor(shape), CAMERA).parts
    assert part.size.x == pytest.approx(expected_length, abs=0.006)


@given(st.floats(0.03, 0.1), st.floats(0.03, 0.1), st.floats(0, 180))
def test_has_axis_agrees_with_the_size(length, width, spin):
    shape = render_plate(CENTER, create_rotation(spin, 20), length, width)
    (part,) = locate(create_result(shape), shape, CAMERA).parts
    assert part.size.z < min(part.size.x, part.size.y)
    if part.has_axis:
        assert part.size.x > 1.2 * part.size.y
    else:
        assert max(length, width) < 1.3 * min(length, width)


def test_z_does_not_depend_on_which_of_two_similar_extents_is_longer():
    z_axes = []
    for half_length in (0.038, 0.042):  # an H-shaped, corrugated and tilted part, 0.11 m wide
        x, y = 0.8 * RAYS[..., 0], 0.8 * RAYS[..., 1]
        mask = (abs(x) < half_length) & (abs(y) < 0.055) & ((abs(x) > 0.03) | (abs(y) < 0.005))
        shape = np.where(mask, 0.8 + 0.3 * x + 0.03 * np.cos(70 * y), np.nan)
        z_axes.append(get_axes(locate(create_result(shape), shape, CAMERA).parts[0])[:, 2])
    assert compute_angle_degrees(*z_axes) < 3
