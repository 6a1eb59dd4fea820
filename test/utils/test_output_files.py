import json
import os
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from oiparts_ros.errors import InputError
from oiparts_ros.pictures import encode_jpeg, encode_png, read_rgb
from oiparts_ros.utils.output_files import write_output

RGB = np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8)
CONTENTS = {
    "png": encode_png(RGB),
    "jpeg": encode_jpeg(RGB),
    "json": b'{"miou": 1.5}',
    "html": b"<!doctype html>\n<p>1.5</p>",
}


@pytest.mark.parametrize("image_format", ["png", "jpeg"])
def test_the_checksum_leaves_an_image_valid(tmp_path, image_format):
    write_output(path := tmp_path / "image", CONTENTS[image_format], "demo image")
    Image.open(BytesIO(path.read_bytes())).verify()
    assert np.array_equal(read_rgb(path), read_rgb(CONTENTS[image_format]))


def test_the_checksum_is_one_more_json_key(tmp_path):
    write_output(path := tmp_path / "scores.json", CONTENTS["json"], "JSON report")
    document = json.loads(path.read_bytes())
    del document["oiparts_checksum"]
    assert document == {"miou": 1.5}


@pytest.mark.parametrize("file_format", CONTENTS)
def test_only_an_earlier_output_of_the_same_type_is_replaced(tmp_path, file_format):
    path = tmp_path / "output"
    path.write_bytes(CONTENTS[file_format])
    with pytest.raises(InputError, match="output exists and is not an unmodified"):
        write_output(path, CONTENTS[file_format], "JSON report")

    path.write_bytes(b"")
    write_output(path, CONTENTS[file_format], "JSON report")
    with pytest.raises(InputError, match="episode list"):
        write_output(path, b'{"miou": 2}', "episode list")
    write_output(path, b'{"miou": 3}', "JSON report")
    assert json.loads(path.read_bytes())["miou"] == 3


@given(st.sampled_from(list(CONTENTS.values())), st.data())
def test_an_output_with_any_byte_changed_is_kept(tmp_path_factory, content, data):
    write_output(path := tmp_path_factory.mktemp("edited") / "output", content, "segmentation")
    edited = bytearray(path.read_bytes())
    edited[data.draw(st.integers(0, len(edited) - 1))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(edited)
    with pytest.raises(InputError):
        write_output(path, content, "segmentation")
    assert path.read_bytes() == edited


@pytest.mark.parametrize("create", [os.mkdir, os.mkfifo, lambda path: path.symlink_to("missing")])
def test_only_regular_files_are_replaced(tmp_path, create):
    create(path := tmp_path / "output")
    with pytest.raises(InputError, match="exists"):
        write_output(path, CONTENTS["png"], "segmentation")
