import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from oiparts_ros.utils.resizing import resize_image

SIDE_LENGTHS = st.integers(1, 300)


@given(SIDE_LENGTHS, SIDE_LENGTHS, SIDE_LENGTHS, SIDE_LENGTHS)
def test_a_uniform_image_resizes_to_any_size(height, width, new_height, new_width):
    uniform = np.full((height, width, 3), (1, 2, 3), np.uint8)
    assert np.array_equal(
        resize_image(uniform, new_height, new_width), np.full((new_height, new_width, 3), (1, 2, 3))
    )


def test_downscaling_does_not_alias():
    stripes = np.zeros((400, 400, 3), np.uint8)
    stripes[::4] = 200  # point sampling would give a uniform 0 or 200
    np.testing.assert_allclose(resize_image(stripes, 100, 100), 50, atol=1)
