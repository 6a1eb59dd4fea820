from dataclasses import replace

import numpy as np
from helpers.rendering import CAMERA, create_result, create_rotation, render_plate

from oiparts_ros.geometry import locate

BODY = render_plate(np.array([0, 0, 0.6]), create_rotation(), 0.08, 0.09)
HANDLE = render_plate(np.array([0.055, 0, 0.6]), create_rotation(), 0.028, 0.05)


def locate_mug(*obstacles):
    result = create_result(BODY, HANDLE)
    labels = np.where(result.instances == 2, 8, result.labels).astype(np.uint8)
    parts = (result.parts[0], replace(result.parts[1], id=8, instance=1))
    result = replace(result, labels=labels, instances=result.instances.clip(0, 1), parts=parts)
    return locate(result, np.fmin.reduce([BODY, HANDLE, *obstacles, np.full_like(BODY, 0.9)]), CAMERA).parts


def test_a_handle_is_approached_toward_the_body_and_the_body_along_its_normal():
    body, handle = locate_mug()
    np.testing.assert_allclose(handle.approach, (-1, 0, 0), atol=0.05)
    np.testing.assert_allclose(body.approach, (0, 0, 1), atol=0.05)


def test_an_obstacle_tilts_the_approach_toward_the_line_of_sight():
    _, handle = locate_mug(render_plate(np.array([0.13, 0, 0.54]), create_rotation(), 0.08, 0.1))
    assert handle.approach.z > 0.7
    np.testing.assert_allclose(np.linalg.norm(handle.approach), 1, atol=1e-6)


def test_a_part_without_depth_has_no_approach():
    (part,) = locate(create_result(BODY), np.zeros_like(BODY), CAMERA).parts
    assert np.isnan(part.approach).all()
