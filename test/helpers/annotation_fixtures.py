"""One small labeled image, in the formats of annotation tools."""

import json

import numpy as np
from PIL import ExifTags, Image

from oiparts_ros.pictures import encode_png

RGB = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
IMAGE_PNG = encode_png(RGB)
PARTS = ("handle", "rim")
LABELS = np.zeros((40, 60), np.uint8)
LABELS[5:16, 10:31], LABELS[20:36, 30:51] = 1, 2


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = encode_png(content)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


def write_rotated_image(path, orientation=6):
    """Saves `RGB` as a camera does: with transposed pixels, and the EXIF orientation that restores it."""
    stored = {3: np.rot90(RGB, 2), 5: RGB.swapaxes(0, 1), 6: np.rot90(RGB), 8: np.rot90(RGB, -1)}[orientation]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(stored).save(path, exif=exif)


def matches_example(view):
    return view.parts == PARTS and np.array_equal(view.labels, LABELS) and np.array_equal(view.rgb, RGB)


def create_shape(label, shape_type, *points, **fields):
    return {"label": label, "shape_type": shape_type, "points": points, **fields}


def create_labelme_document(**fields):
    shapes = [
        create_shape("rim", "rectangle", (50, 35), (30, 20)),
        create_shape("handle", "polygon", (10, 5), (30, 5), (30, 15), (10, 15)),
    ]
    return {"shapes": shapes, "imagePath": "mug.png", "imageWidth": 60, "imageHeight": 40} | fields


def create_coco_document(handle=([10, 5, 31, 5, 31, 16, 10, 16],), names=("mug.png",)):
    outlines = {4: handle, 9: [[30, 20, 51, 20, 51, 36, 30, 36]]}
    return {
        "images": [
            {"id": id_, "file_name": name, "width": 60, "height": 40} for id_, name in enumerate(names)
        ],
        "categories": [{"id": 0, "name": "unused"}, {"id": 4, "name": "handle"}, {"id": 9, "name": "rim"}],
        "annotations": [
            {"image_id": id_, "category_id": category, "segmentation": outline}
            for id_ in range(len(names))
            for category, outline in outlines.items()
        ],
    }
