from io import BytesIO

import numpy as np
import pytest
from helpers.annotation_fixtures import (
    IMAGE_PNG,
    LABELS,
    create_coco_document,
    create_labelme_document,
    matches_example,
    write_file,
)
from PIL import ExifTags, Image
from playwright.sync_api import expect


# The restart test in test_editor.py uploads a label image.
@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("tasse à thé.JSON", create_labelme_document()),
        ("coco.json", create_coco_document(names=["cup.png", "mug.png"])),
    ],
    ids=["labelme", "coco"],
)
def test_an_annotation_file_is_submitted_unchanged(studio, tmp_path, file_name, content):
    studio.upload_files(
        write_file(tmp_path / "mug.png", IMAGE_PNG), write_file(tmp_path / file_name, content)
    )
    studio.fill_input("Object", "mug")
    assert matches_example(studio.capture_view())


def test_an_incomplete_selection_shows_an_error_and_can_be_completed(studio, tmp_path):
    for value, part in enumerate(("handle", "rim"), 1):
        write_file(tmp_path / "masks" / f"{part}.png", (value == LABELS) * np.uint8(255))
    studio.click_button("Open image or labels")
    studio.choose_files("Choose a directory", tmp_path / "masks")
    studio.click_button("Open")
    expect(studio.page.get_by_role("alert")).to_contain_text("one photograph together with its labels")
    studio.choose_files("Choose files", write_file(tmp_path / "mug.png", IMAGE_PNG))
    studio.click_button("Open")
    studio.fill_input("Object", "mug")
    assert matches_example(studio.capture_view())


def test_a_large_image_is_rotated_by_its_exif_tag_and_downscaled(studio, tmp_path):
    image = Image.new("RGB", (4000, 3000), "teal")
    (exif := image.getexif())[ExifTags.Base.Orientation] = 6
    image.save(jpeg := BytesIO(), "jpeg", exif=exif)
    studio.upload_files(write_file(tmp_path / "IMG 1.JPG", jpeg.getvalue()))
    studio.fill_input("Object", "wall")
    studio.fill_input("Name of part 1", "dot")
    studio.click_button("Brush")
    studio.click_pixel((300, 1500), image_size=(1440, 1920))
    labels = studio.capture_view().labels
    assert (labels.shape, labels[1500, 300]) == ((1920, 1440), 1)
