from functools import partial

import cv2
import numpy as np
import pytest
from helpers.annotation_fixtures import IMAGE_PNG, LABELS, PARTS, matches_example, write_file
from PIL import Image

from oiparts_ros.errors import InputError
from oiparts_ros.teaching.annotations import read_exemplar
from oiparts_ros.teaching.annotations.label_image import parse_part_value

PASCAL_PALETTE = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0)], np.uint8)
CUSTOM_PALETTE = np.array([(0, 0, 0), (255, 0, 0), (0, 0, 255)], np.uint8)
HANDLE = (LABELS == 1) * np.uint8(255)


def create_palette_image(indices, palette):
    image = Image.fromarray(indices)
    image.putpalette(np.array(palette, np.uint8).tobytes())
    return image


@pytest.fixture
def read(tmp_path):
    def read(labels, parts=PARTS, name="labels.PNG"):
        if name.endswith("npy"):
            np.save(tmp_path / name, labels)
        else:
            (labels if isinstance(labels, Image.Image) else Image.fromarray(labels)).save(tmp_path / name)
        return read_exemplar(write_file(tmp_path / "mug.png", IMAGE_PNG), labels=tmp_path / name, parts=parts)

    return read


LABEL_IMAGES = {
    "gray": (LABELS, PARTS),
    "gray as color": (np.dstack([LABELS] * 3), PARTS),
    "gray with alpha": (np.dstack([LABELS, np.full_like(LABELS, 255)]), PARTS),
    "palette": (create_palette_image(LABELS, CUSTOM_PALETTE), PARTS),
    "palette on white": (create_palette_image(LABELS, 255 - CUSTOM_PALETTE), PARTS),
    "gray with an optimized palette": (create_palette_image(2 - LABELS, [[2] * 3, [1] * 3, [0] * 3]), PARTS),
    "colors with an optimized palette": (create_palette_image(2 - LABELS, PASCAL_PALETTE[::-1]), PARTS),
    "16-bit": (LABELS.astype(np.uint16), PARTS),
    "widened to 16 bits": (LABELS.astype(np.uint16) * 257, PARTS),
    "16-bit, named": (LABELS.astype(np.uint16) * 1000, ["handle=1000", "rim = 2000"]),
    "PASCAL colors": (PASCAL_PALETTE[LABELS], PARTS),
    "named colors": (CUSTOM_PALETTE[LABELS], ["handle=#FF0000", "rim=#0000ff"]),
    "named colors of a palette": (
        create_palette_image(LABELS, CUSTOM_PALETTE),
        ["handle=#ff0000", "rim=#0000ff"],
    ),
    "transparent background": (
        np.dstack([np.where(LABELS[..., None], PASCAL_PALETTE[LABELS], 255), LABELS.clip(0, 1) * 128]),
        PARTS,
    ),
}


@pytest.mark.parametrize("case_name", LABEL_IMAGES)
def test_label_images_of_every_encoding(read, case_name):
    assert matches_example(read(*LABEL_IMAGES[case_name]))


@pytest.mark.parametrize("array", [LABELS, LABELS.astype(">i8"), LABELS.astype(float), LABELS[..., None]])
def test_label_arrays_of_every_dtype(read, array):
    assert matches_example(read(array, name="labels.npy"))


@pytest.mark.parametrize(
    "mask",
    [
        HANDLE,
        HANDLE > 0,
        HANDLE // 255,
        CUSTOM_PALETTE[HANDLE // 255],
        np.dstack([0 * HANDLE] * 3 + [HANDLE]),
        cv2.blur(HANDLE, (3, 3)),
    ],
    ids=["white", "1-bit", "ones", "red", "opaque black", "soft brush"],
)
def test_a_binary_mask_is_one_part_as_a_file_or_in_a_directory(read, tmp_path, mask):
    write_file(tmp_path / "masks" / "handle.png", mask)
    for view in (read(mask, ["handle"]), read_exemplar(tmp_path / "mug.png", labels=tmp_path / "masks")):
        assert (view.labels != (LABELS == 1)).sum() <= 4  # a soft brush rounds the corners


@pytest.mark.parametrize(
    ("dtype", "unlabeled_value", "name"), [("u1", 255, "a.png"), ("u2", 65535, "a.png"), ("i4", -1, "a.npy")]
)
def test_unlabeled_pixels_are_preserved(read, dtype, unlabeled_value, name):
    labels = LABELS.astype(dtype)
    labels[0] = unlabeled_value
    assert (read(labels, name=name).labels[0] == 255).all()


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (LABELS, {"name": "labels.jpg"}, "is a JPEG"),
        (LABELS[::2, ::2], {}, "sizes differ"),
        (LABELS, {"parts": None}, "does not name its parts"),
        (LABELS, {"parts": ["handle"]}, "label values 1, 2"),
        (LABELS * 100, {}, "handle=100,rim=200"),
        (CUSTOM_PALETTE[LABELS], {}, "colors #0000ff, #ff0000.*map each part"),
        (CUSTOM_PALETTE[LABELS], {"parts": ["handle=#ff0001", "rim=#0000ff"]}, "do not match"),
        (LABELS / 3, {"name": "a.npy"}, "whole numbers"),
        (CUSTOM_PALETTE[LABELS], {"name": "a.npy"}, r"\(40, 60, 3\)"),
        (np.array([{}]), {"name": "a.npy"}, "as an array of numbers"),
    ],
)
def test_ambiguous_labels_are_rejected_with_the_cause(read, labels, options, message):
    with pytest.raises(InputError, match=message):
        read(labels, **options)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("mug/left handle = 17 ", ("mug/left handle", 17, False)),
        ("rim=#FF0001", ("rim", 0xFF0001, True)),
        ("rim", None),
        ("rim=red", None),
    ],
)
def test_a_part_entry_may_give_its_value(entry, expected):
    assert parse_part_value(entry) == expected


def test_a_directory_of_masks(tmp_path):
    read = partial(read_exemplar, write_file(tmp_path / "mug.png", IMAGE_PNG), labels=tmp_path)
    write_file(tmp_path / "handle.PNG", HANDLE)
    np.save(tmp_path / "rim.npy", LABELS == 2)
    for ignored_name in (".DS_Store", "._rim.png", "Thumbs.db"):
        write_file(tmp_path / ignored_name, b"")
    assert matches_example(read())
    assert read(parts=["rim", "handle"]).labels[10, 20] == 2

    write_file(tmp_path / "both.png", LABELS)
    with pytest.raises(InputError, match=r"both\.png is not a binary mask"):
        read()
    Image.fromarray(HANDLE).save(tmp_path / "base.jpg")
    with pytest.raises(InputError, match=r"base\.jpg is a JPEG"):
        read()
