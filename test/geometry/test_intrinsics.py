import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oiparts_ros.errors import InputError
from oiparts_ros.geometry import Intrinsics

CAMERA_MATRIX = np.array([[600, 0, 320], [0, 610, 240], [0, 0, 1.0]])


@pytest.mark.parametrize(
    ("model", "distortion"),
    [
        ("plumb_bob", [0, 0, 0, 0, 0]),
        ("plumb_bob", [-0.35, 0.12, 0.001, -0.002, 0]),
        ("rational_polynomial", [0.5, -2.6, 0.001, 0, 1.5, 0.4, -2.4, 1.4]),
        ("equidistant", [-0.02, 0.04, -0.04, 0.007]),
    ],
)
@given(x=st.floats(-0.6, 0.6), y=st.floats(-0.45, 0.45))
def test_back_projection_inverts_the_projection(model, distortion, x, y):
    point = np.array([[[x, y, 1.0]]]) * 0.8
    project = cv2.fisheye.projectPoints if model == "equidistant" else cv2.projectPoints
    pixel, _ = project(point, np.zeros(3), np.zeros(3), CAMERA_MATRIX, np.array(distortion, float))
    column, row = pixel.reshape(2, 1)
    camera = Intrinsics(600, 610, 320, 240, distortion=distortion, model=model)
    assert camera.back_project(column, row, np.array([0.8])).ravel() == pytest.approx(point.ravel(), abs=2e-4)


@pytest.mark.parametrize("model", ["plumb_bob", "rational_polynomial", "equidistant"])
@pytest.mark.parametrize("coefficient_count", [0, 4, 5, 8, 14])
def test_all_zero_distortion_is_a_pinhole(model, coefficient_count):
    camera = Intrinsics(400, 400, 320, 240, distortion=[0] * coefficient_count, model=model)
    point = camera.back_project(np.array([620]), np.array([40]), np.array([2.0]))
    assert point.ravel() == pytest.approx([1.5, -1, 2])


@pytest.mark.parametrize("model", ["plumb_bob", "equidistant"])
def test_zero_padding_of_the_coefficients_is_ignored(model):
    coefficients, samples = [-0.02, 0.04, -0.004, 0.007], np.array([[600.0], [50.0], [1.0]])
    expected = Intrinsics(600, 610, 320, 240, distortion=coefficients, model=model).back_project(*samples)
    padded = Intrinsics(600, 610, 320, 240, distortion=coefficients + [0] * 10, model=model)
    assert padded.back_project(*samples) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"fx": 0}, "not calibrated"),
        ({"cy": np.nan}, "not calibrated"),
        ({"width": 640}, "both"),
        ({"distortion": [0.1], "model": "mei"}, "'mei'"),
        ({"distortion": [0.1] * 5, "model": "equidistant"}, "4 coefficients"),
    ],
)
def test_invalid_calibrations_are_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        Intrinsics(**{"fx": 600, "fy": 600, "cx": 320, "cy": 240} | overrides)
