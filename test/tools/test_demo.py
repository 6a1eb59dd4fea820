import re
from io import BytesIO

import cv2
import numpy as np
from click.testing import CliRunner
from PIL import Image, ImageSequence
from scipy.spatial.distance import pdist

from oiparts_ros.cli import main
from oiparts_ros.demo import moving_camera
from oiparts_ros.pictures import read_rgb
from oiparts_ros.tools.animation import encode_animation


def test_the_demo_prints_poses_and_writes_an_image_and_an_animation(tmp_path, fast_detector_flags):
    arguments = ["demo", "--frames=2", f"--out={tmp_path / 'demo.png'}", *fast_detector_flags]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert "frames a second" in result.stdout
    assert re.search(r"^seat .* x .* x ", result.stdout, re.MULTILINE)
    assert read_rgb(tmp_path / "demo.png").shape[1] > 3 * 640
    assert re.search(r"^Track ids .*: [1-9]", result.stdout, re.MULTILINE)
    assert read_rgb(tmp_path / "demo.webp").any()


def test_a_dropped_frame_is_a_pause_in_the_animation():
    overlays = {index: np.full((48, 64, 3), 20 * index, np.uint8) for index in (0, 2, 8)}
    durations_ms = []
    for frame in ImageSequence.Iterator(Image.open(BytesIO(encode_animation(overlays, 30)))):
        frame.load()
        durations_ms.append(frame.info["duration"])
    assert durations_ms == [67, 200, 67]


def test_the_simulated_depth_agrees_with_the_simulated_motion():
    """A rigid scene keeps the distances between its points."""
    first, later = (moving_camera.render_frame(index) for index in (0, 35))
    pixels = np.array([(372, 212), (296, 325), (520, 272)])  # on the tank, the engine and the fender
    later_pixels = []
    for x, y in pixels:
        scores = cv2.matchTemplate(
            later.rgb, first.rgb[y - 16 : y + 17, x - 16 : x + 17], cv2.TM_CCOEFF_NORMED
        )
        later_pixels.append(np.add(cv2.minMaxLoc(scores)[3], 16))
    first_points, later_points = (
        shot.intrinsics.back_project(x, y, shot.depth[y, x]).T
        for shot, (x, y) in ((first, pixels.T), (later, np.transpose(later_pixels)))
    )
    assert np.linalg.norm(later_points - first_points, axis=1).min() > 0.2
    np.testing.assert_allclose(pdist(later_points), pdist(first_points), atol=0.015)
