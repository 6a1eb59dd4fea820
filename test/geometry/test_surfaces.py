import numpy as np
from helpers.rendering import CAMERA, create_result, create_rotation, render_plate, simulate_sensor

from oiparts_ros.geometry import part_points

RGB = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)


def test_points_are_the_valid_pixels_of_the_parts_with_their_colors():
    shapes = [render_plate((x, 0, 0.6), create_rotation()) for x in (-0.1, 0.1)]
    combined = np.fmin(*shapes)
    depth = simulate_sensor(combined)
    cloud = part_points(create_result(*shapes, dilation=2), RGB, depth, CAMERA)
    assert 0.98 < len(cloud.xyz) / (np.isfinite(combined) & np.isfinite(depth) & (depth > 0)).sum() <= 1
    assert abs(cloud.xyz[:, 2] - 0.6).max() < 0.01
    columns, rows = (cloud.xyz[:, :2] / cloud.xyz[:, 2:] * 600 + (319.5, 239.5)).round().astype(int).T
    assert (cloud.rgb == RGB[rows, columns]).all()
    assert (cloud.id == 7).all()
    assert (cloud.instance == np.where(cloud.xyz[:, 0] < 0, 1, 2)).all()


def test_without_depth_the_cloud_is_empty():
    cloud = part_points(
        create_result(render_plate((0, 0, 0.6), create_rotation())), RGB, np.zeros((480, 640)), CAMERA
    )
    assert (cloud.xyz.shape, cloud.rgb.shape, cloud.id.shape) == ((0, 3), (0, 3), (0,))
