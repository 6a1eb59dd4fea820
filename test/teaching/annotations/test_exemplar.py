import json

import pytest
from helpers.annotation_fixtures import (
    IMAGE_PNG,
    LABELS,
    PARTS,
    create_coco_document,
    create_labelme_document,
    matches_example,
    write_file,
)

from oiparts_ros.errors import InputError
from oiparts_ros.pictures import encode_png
from oiparts_ros.teaching.annotations import get_exemplar_name, read_exemplar, read_uploaded_files


@pytest.mark.parametrize(
    ("file", "labels", "content"),
    [
        ("mugs/mug.png", "mug_labels.png", LABELS),
        ("mugs\\mug.png", "mug.labels.PNG", LABELS),
        ("mugs/mug.png", "mug.json", create_labelme_document()),
        ("mugs/mug.png#drawn/a.png", "drawn/a.png", LABELS),
        ("mugs/mug.png#all.json", "all.json", create_coco_document(names=["cup.png", "mug.png"])),
    ],
)
def test_one_path_selects_an_image_and_its_labels(tmp_path, file, labels, content):
    write_file(tmp_path / "mugs" / "mug.png", IMAGE_PNG)
    write_file(tmp_path / "mugs" / labels, content)
    assert matches_example(read_exemplar(file, parts=PARTS, root=tmp_path))
    assert get_exemplar_name(tmp_path / file) == "mug"


@pytest.mark.parametrize(
    "file",
    [
        "../outside/mug.json",
        "{outside}/mug.json",
        "link.json",
        "linked/mug.json",
        "relative.json",
        "absolute.json",
        "coco.json",
        "own.png#../outside/masks/handle.png",
        "own.png#masks",
    ],
)
def test_nothing_outside_the_root_is_read(tmp_path, file):
    outside, root = tmp_path / "outside", tmp_path / "root"
    write_file(outside / "mug.png", IMAGE_PNG)
    write_file(outside / "mug.json", create_labelme_document(imagePath=str(outside / "mug.png")))
    write_file(outside / "masks" / "handle.png", LABELS == 1)
    write_file(root / "own.png", IMAGE_PNG)
    write_file(root / "relative.json", create_labelme_document(imagePath="../outside/mug.png"))
    write_file(root / "absolute.json", create_labelme_document(imagePath=str(outside / "mug.png")))
    write_file(root / "coco.json", create_coco_document(names=["../outside/mug.png"]))
    (root / "link.json").symlink_to(outside / "mug.json")
    (root / "linked").symlink_to(outside)
    (root / "masks").mkdir()
    (root / "masks" / "handle.png").symlink_to(outside / "masks" / "handle.png")
    file = file.format(outside=outside)
    assert read_exemplar(root / file, parts=["handle"]).areas == {"handle": 231}
    with pytest.raises(InputError, match=r"exemplar directory|not found|no masks"):
        read_exemplar(file, parts=["handle"], root=root)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("none.json", "no file"),
        ("a\0b", "no file"),
        ("a/" * 500, "no file"),
        ("#" * 5000, "limit"),
        ("", "is a directory"),
        ("mug.png", "labels of mug.png are none of"),
        ("mug.png#mug.png", "both the image and its labels"),
        ("cut.json", "as JSON"),
        ("list.json", "neither a labelme nor a COCO"),
    ],
    ids=range(9),
)
def test_an_invalid_path_or_file_is_rejected_with_the_cause(tmp_path, file, message):
    for name, content in {"mug.png": IMAGE_PNG, "cut.json": b'{"shapes": [', "list.json": []}.items():
        write_file(tmp_path / name, content)
    with pytest.raises(InputError, match=message):
        read_exemplar(file, root=tmp_path)


@pytest.mark.parametrize(
    ("files", "parts"),
    [
        ({"a.json": json.dumps(create_labelme_document(imagePath="../photos/mug.png")).encode()}, None),
        ({"../../labels.png": encode_png(LABELS)}, PARTS),
        ({"rim.png": encode_png(LABELS == 2), "handle.png": encode_png(LABELS == 1)}, None),
    ],
)
def test_the_format_of_uploads_is_detected(files, parts):
    assert matches_example(read_uploaded_files(files | {"mug.png": IMAGE_PNG}, parts=parts))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"mug.png": IMAGE_PNG}, "together with its labels"),
        ({"a.png": IMAGE_PNG, "b.png": IMAGE_PNG}, "all look like photographs"),
        (
            {"all.json": json.dumps(create_coco_document(names=["a.png", "b.png"])).encode()},
            "choose one from a.png, b.png",
        ),
        ({"..": IMAGE_PNG}, "cannot save"),
        ({"a.png": b"broken"}, "cannot read a.png"),
    ],
)
def test_ambiguous_or_invalid_uploads_are_rejected(files, message):
    with pytest.raises(InputError, match=message):
        read_uploaded_files(files)
