from unittest.mock import MagicMock

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from oiparts_ros.cli import main
from oiparts_ros.teaching.clicks import Click


@pytest.fixture
def run_teach(tmp_path, monkeypatch):
    """Runs `oiparts teach` beside photo.png, and returns the name and the fields that the client gets."""
    monkeypatch.setattr("oiparts_ros.ros.client.connect", connect := MagicMock())
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (16, 12), "red").save("photo.png")

    def run_command(arguments):
        result = CliRunner().invoke(main, f"teach {arguments}", catch_exceptions=False)
        assert result.exit_code == 0, result.output
        (name,), fields = connect().__enter__().teach.call_args
        return name, fields

    return run_command


def test_clicks_are_sent_in_command_line_order_with_the_exemplar_image(run_teach):
    arguments = "--click a:1,2 --avoid=a:3,4 mug --add --click b:5,6 --avoid b:7,8 --click a:1,2"
    name, fields = run_teach(f"{arguments} --exemplar photo.png")
    assert (name, fields["add"]) == ("mug", True)
    assert np.array_equal(fields["rgb"], Image.open("photo.png"))
    assert fields["clicks"] == [
        Click("a", 1, 2),
        Click("a", 3, 4, positive=False),
        Click("b", 5, 6),
        Click("b", 7, 8, positive=False),
        Click("a", 1, 2),
    ]


@pytest.mark.parametrize(("value", "options"), [(255, ""), (1, ""), (2, "--parts lid,jar")])
def test_a_negative_view_has_the_labeled_pixels_as_its_mask(run_teach, value, options):
    mask = np.zeros((12, 16), np.uint8)
    mask[2:8, 3:9] = 1
    Image.fromarray(mask * value).save("mask.png")
    name, fields = run_teach(f"mug --negative --exemplar photo.png --labels mask.png {options}")
    assert (name, fields["negative"]) == ("mug", True)
    assert np.array_equal(fields["labels"], mask)


def test_a_negative_view_needs_neither_a_mask_nor_an_image(run_teach):
    _, fields = run_teach("mug --negative --exemplar photo.png")
    assert (fields["negative"], fields["rgb"].shape, fields.get("labels")) == (True, (12, 16, 3), None)
    _, fields = run_teach("mug --negative --camera wrist")
    assert (fields["negative"], fields["rgb"], fields["camera"]) == (True, None, "wrist")
