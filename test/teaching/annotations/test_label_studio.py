import numpy as np
import pytest
from helpers.annotation_fixtures import (
    IMAGE_PNG,
    LABELS,
    RGB,
    create_coco_document,
    matches_example,
    write_file,
    write_rotated_image,
)

from oiparts_ros.errors import InputError
from oiparts_ros.pictures import encode_png
from oiparts_ros.teaching.annotations import read_exemplar, read_uploaded_files


@pytest.mark.parametrize("orientation", [3, 5, 6, 8])
def test_polygons_on_a_rotated_photograph(tmp_path, orientation):
    write_rotated_image(tmp_path / "mug.png", orientation)
    width, height = (60, 40) if orientation == 3 else (40, 60)
    document = create_coco_document() | {"info": {"contributor": "Label Studio"}}
    document["images"][0] |= {"width": width, "height": height}
    for annotation in document["annotations"]:
        fractions = np.reshape(annotation["segmentation"], (-1, 2)) / (60, 40)
        annotation["segmentation"] = [(fractions * (width, height)).ravel().tolist()]
    assert matches_example(read_exemplar(write_file(tmp_path / "result.json", document)))


@pytest.mark.parametrize(
    ("file_name", "actual_path"),
    [
        ("..\\..\\label-studio\\media\\upload\\7\\1a2b3c4d-mug.png", "images/1a2b3c4d-mug.png"),
        ("/data/upload/7/1a2b3c4d-mug.png", "mug.png"),
        ("/data/local-files/?d=kitchen/my%20mug.png", "images/my mug.png"),
        ("/data/local-files/?d=mug.png", "mug.png"),
        ("s3://bucket/monday/mug.png", "images/monday/mug.png"),
        ("https://storage.example/mug.png?signature=a/b", "images/mug.png"),
        ("C:\\photos\\100%25 mug.png", "images/100%25 mug.png"),
    ],
)
def test_the_image_is_found_from_its_storage_path(tmp_path, file_name, actual_path):
    write_file(tmp_path / actual_path, IMAGE_PNG)
    write_file(tmp_path / "result.json", create_coco_document(names=[file_name]))
    assert matches_example(read_exemplar("result.json", root=tmp_path))


def test_a_file_name_that_two_images_share_is_not_guessed(tmp_path):
    file = write_file(
        tmp_path / "result.json", create_coco_document(names=["/srv/monday/mug.png", "/srv/tuesday/mug.png"])
    )
    write_file(tmp_path / "images/mug.png", 255 - RGB)
    with pytest.raises(InputError, match="was not found"):
        read_exemplar(file, picture="1")
    write_file(tmp_path / "images/tuesday/mug.png", IMAGE_PNG)
    assert matches_example(read_exemplar(file, picture="1"))


def encode_strokes(prefix, handle="handle"):
    """Two overlapping strokes for the handle, and one for the rim."""
    columns = np.arange(60)
    masks = {
        f"{handle}-0": (LABELS == 1) & (columns < 25),
        f"{handle}-1": (LABELS == 1) & (columns > 15),
        "rim-0": LABELS == 2,
    }
    return {f"{prefix}-{name}.png": encode_png(mask * np.uint8(255)) for name, mask in masks.items()}


@pytest.mark.parametrize("user", ["1", "", "first.last.of.a.long.name@engineering.example.org"])
@pytest.mark.parametrize("handle", ["handle", "grip-2", "left handle"])
def test_brush_strokes_merge_into_their_parts(user, handle):
    view = read_uploaded_files(
        encode_strokes(f"task-12-annotation-7-by-{user}-tag", handle) | {"mug.png": IMAGE_PNG}
    )
    assert view.parts == (handle, "rim")
    assert np.array_equal(view.labels, LABELS)


def test_brush_strokes_of_several_tasks_are_not_merged():
    files = encode_strokes("task-1-annotation-1-by-1-tag") | encode_strokes("task-2-annotation-5-by-1-tag")
    with pytest.raises(InputError, match="task-1-annotation-1, task-2-annotation-5"):
        read_uploaded_files(files | {"mug.png": IMAGE_PNG})
