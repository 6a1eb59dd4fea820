import json
import tracemalloc
from contextlib import suppress
from io import BytesIO
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZipFile

import pytest
from helpers.library_fixtures import add_to_catalog
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from oiparts_ros.errors import InputError
from oiparts_ros.library.catalog import Catalog
from oiparts_ros.library.object_file import read_object, write_object

MUG = add_to_catalog(Catalog(), "mug", "handle", "rim").get("mug")
write_object(MUG, _buffer := BytesIO())
STORED = _buffer.getvalue()


def repack_archive(members=(), method=ZIP_DEFLATED, **manifest):
    with ZipFile(BytesIO(STORED)) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()} | dict(members)
    contents["object.json"] = json.dumps(json.loads(contents["object.json"]) | manifest)
    with ZipFile(file := BytesIO(), "w", method) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return file


def test_a_recompressed_archive_is_readable():
    loaded = read_object(repack_archive())
    assert (loaded.name, loaded.ids, loaded.views[0].digest) == ("mug", MUG.ids, MUG.views[0].digest)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3, "views": "anything"}, "format 3.*upgrade"),
        ({"ids": {"handle": 1, "rim": 1}}, "ids do not match"),
        ({"ids": {"handle": 1}}, "ids do not match"),
        ({"ids": {"handle": 1, "rim": 255}}, "254"),
        ({"name": " "}, "empty"),
        ({"views": []}, "views"),
        ({"views": [["handle", "rim"]] * 2}, "1/picture.png"),
        ({"method": ZIP_BZIP2}, "deflate"),
    ],
)
def test_an_invalid_file_is_rejected(change, message):
    with pytest.raises(InputError, match=message):
        read_object(repack_archive(**change))


def test_a_decompression_bomb_is_rejected_before_decoding():
    Image.new("1", (8000, 8000)).save(png := BytesIO(), "png")
    members = {f"{view}/{stem}.png": png.getvalue() for view in range(8) for stem in ("picture", "labels")}
    file = repack_archive(members, views=[["handle", "rim"]] * 8)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="over the limit"):
            read_object(file)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


@settings(max_examples=300)
@given(st.integers(0, len(STORED) - 1), st.binary(max_size=2))
def test_corruption_is_detected_or_harmless(position, patch):
    with suppress(InputError):
        loaded = read_object(BytesIO(STORED[:position] + patch + STORED[position + 1 :]))
        assert (loaded.ids, loaded.views[0].digest) == (MUG.ids, MUG.views[0].digest)
