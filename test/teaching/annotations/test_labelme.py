import json
from base64 import b64encode

import numpy as np
import pytest
from helpers.annotation_fixtures import (
    IMAGE_PNG,
    LABELS,
    create_labelme_document,
    create_shape,
    matches_example,
    write_file,
    write_rotated_image,
)

from oiparts_ros.errors import InputError
from oiparts_ros.pictures import encode_png
from oiparts_ros.teaching.annotations import read_exemplar

EMBEDDED = b64encode(IMAGE_PNG).decode()
TRIANGLE = b64encode(encode_png(np.tri(10, dtype=np.uint8))).decode()


@pytest.fixture
def read(tmp_path):
    def read(parts=None, **fields):
        return read_exemplar(
            write_file(tmp_path / "mug.json", create_labelme_document(imageData=EMBEDDED) | fields),
            parts=parts,
        )

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("image_path", "actual"),
    [
        ("mug.png", "mug.png"),
        ("..\\my photos\\mug.png", "../my photos/mug.png"),
        ("C:\\Users\\me\\tassé.png", "tasse\u0301.PNG"),
        ("before renaming.png", "my mug.png"),
    ],
)
def test_the_image_is_found_from_its_stored_path(tmp_path, image_path, actual, encoding):
    text = json.dumps(create_labelme_document(imagePath=image_path), indent=1, ensure_ascii=False).replace(
        "\n", "\r\n"
    )
    file = write_file(tmp_path / "labels" / "my mug.JSON", text.encode(encoding))
    write_file(file.parent / actual, IMAGE_PNG)
    assert matches_example(read_exemplar(file))


@pytest.mark.parametrize(
    ("shape", "area", "inside_point"),
    [
        (create_shape("a", "circle", (30, 20), (36, 28)), 349, (39, 20)),
        (create_shape("a", "line", (10, 20), (39, 20)), 300, (25, 23)),
        (create_shape("a", "linestrip", (10, 10), (39, 10), (39, 30)), 500, (41, 25)),
        (create_shape("a", "point", (30, 20)), 97, (34, 20)),
        (create_shape("a", "points", (10, 20), (40, 20)), 194, (40, 20)),
        (create_shape("a", "oriented_rectangle", (30, 10), (40, 20), (30, 30), (20, 20)), 221, (30, 11)),
        (
            create_shape("a", "rotation", (30, 10), (40, 20), (30, 30), (20, 20), direction=0.785),
            221,
            (30, 11),
        ),
        (create_shape("a", "quadrilateral", (10, 10), (29, 10), (39, 19), (20, 19)), 200, (35, 19)),
        (create_shape("a", "mask", (20.2, 5), (29.2, 14), mask=TRIANGLE), 55, (20, 14)),
        (create_shape("a", None, (-9, -9), (9, -9), (9, 9), (-9, 9)), 100, (0, 0)),
    ],
    ids=lambda value: value["shape_type"] if isinstance(value, dict) else None,
)
def test_every_shape_type_is_drawn(read, shape, area, inside_point):
    view = read(shapes=[shape])
    assert view.areas["a"] == pytest.approx(area, rel=0.05)
    assert view.labels[inside_point[::-1]] == 1


def test_ignore_and_background_are_not_parts(read):
    extra = [create_shape("__ignore__", "point", (5, 30)), create_shape("_background_", "point", (40, 28))]
    view = read(shapes=create_labelme_document()["shapes"] + extra)
    assert (view.parts, view.labels[30, 5], view.labels[28, 40]) == (("handle", "rim"), 255, 0)


def test_parts_selects_a_subset_of_the_labels(read):
    assert np.array_equal(read(["rim"]).labels, LABELS == 2)


@pytest.mark.parametrize("is_upright", [True, False])
def test_labels_match_the_upright_image_in_either_orientation(tmp_path, is_upright):
    write_rotated_image(tmp_path / "mug.png")
    document = create_labelme_document()
    if not is_upright:
        shapes = [s | {"points": [(y, 59 - x) for x, y in s["points"]]} for s in document["shapes"]]
        document = create_labelme_document(shapes=shapes, imageWidth=40, imageHeight=60)
    assert matches_example(read_exemplar(write_file(tmp_path / "mug.json", document)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"imageData": None}, "'mug.png' is not embedded"),
        ({"imageData": "AAAA"}, "cannot read the image"),
        ({"imageWidth": 120}, "sizes differ"),
        ({"imageWidth": 10**7}, "megapixels"),
        ({"shapes": []}, "no part is labeled"),
        ({"shapes": [create_shape("a", "cuboid", (1, 1))]}, "'cuboid' is unknown"),
        ({"shapes": [create_shape("a", "circle", (1, 1))]}, "circle of 'a' is incomplete"),
        ({"shapes": [create_shape("a", "point", (1e12, 1))]}, "shapes.0.points"),
        ({"shapes": [create_shape("a", "point", (1, 1))] * 2001}, "limit"),
        ({"shapes": [create_shape(name, "point", (1, 1)) for name in ("rim", "Rim")]}, "differ in case"),
        ({"parts": ["handel"]}, "choose from handle, rim"),
    ],
)
def test_an_invalid_file_is_rejected_with_the_cause(read, change, message):
    with pytest.raises(InputError, match=f"mug.json: .*{message}"):
        read(**change)


def test_upright_coordinates_with_the_unrotated_size_are_ambiguous(tmp_path):
    write_rotated_image(tmp_path / "mug.png")
    with pytest.raises(InputError, match="swap the listed width and height"):
        read_exemplar(
            write_file(tmp_path / "mug.json", create_labelme_document(imageWidth=40, imageHeight=60))
        )


@pytest.mark.parametrize(
    "invalid_shape",
    [
        create_shape("box", "cuboid", *[(1, 1)] * 8),
        create_shape("stray", "polygon", (1, 1), (2, 2)),
        create_shape("far", "point", (1e12, None)),
        create_shape("note " * 20, "point", (1, 1)),
        create_shape("", "point", (1, 1)),
    ],
)
def test_a_shape_is_validated_only_if_its_part_is_chosen(read, invalid_shape):
    shapes = [*create_labelme_document()["shapes"], invalid_shape]
    assert matches_example(read(["handle", "rim"], shapes=shapes))
    with pytest.raises(InputError):
        read(shapes=shapes)


@pytest.mark.parametrize(
    ("label", "encoding"), [("把手", "gbk"), ("取っ手", "shift_jis"), ("poignée", "cp1252")]
)
def test_a_legacy_encoding_is_rejected_with_the_fix(tmp_path, label, encoding):
    text = json.dumps(
        create_labelme_document(shapes=[create_shape(label, "point", (9, 9))]), ensure_ascii=False
    )
    with pytest.raises(InputError, match=r"mug\.json is not UTF-8.*save it as UTF-8"):
        read_exemplar(write_file(tmp_path / "mug.json", text.encode(encoding)))
