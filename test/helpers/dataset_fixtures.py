"""Small generated datasets in the real on-disk layouts, and fast settings for their objects."""

from functools import cache

import cv2
import numpy as np
from PIL import Image

PART_COLORS = {"lolly": [(220, 30, 30), (30, 30, 200)], "flag": [(20, 170, 40), (240, 220, 20)]}
# The cheapest real detector that segments these objects: one small backbone pass per image.
FAST_SETTINGS = {"finder": "published", "tokens": 108, "refine": False}
FAST_FLAGS = ("--finder=published", "--tokens=108", "--no-refine")


@cache
def load_fast_models():
    """The real backbone, with its features cached across tests.

    The `models` fixture would pad every image to the default token count, which is slower and changes the
    features.
    """
    from oiparts_ros.backbones import Models, load_backbones
    from oiparts_ros.evaluation.evaluator import CachedBackbone
    from oiparts_ros.settings import Settings

    (backbone,) = load_backbones(Settings.from_preset(**FAST_SETTINGS))
    return Models((CachedBackbone(backbone, 32 << 20),), None)


def draw_object(object_name, seed):
    """Returns the image and labels of a disc (part 1) beside a bar (part 2), at a random position."""
    rng = np.random.default_rng(seed)
    labels = np.zeros((96, 128), np.uint8)
    x, y = rng.integers(34, 50, 2).tolist()
    cv2.rectangle(labels, (x, y - 12), (x + 66, y + 12), 2, cv2.FILLED)
    cv2.circle(labels, (x, y), 24, 1, cv2.FILLED)
    colors = np.array([(170, 170, 170), *PART_COLORS[object_name]])
    return (colors[labels] + rng.integers(-8, 8, (96, 128, 3))).astype(np.uint8), labels


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_part_set(root, name="toy_lolly", image_count=4, exemplar_count=2, empty_count=0):
    """Writes a set in the native layout, and returns its directory."""
    directory = root / name
    for index in range(image_count):
        rgb, labels = draw_object(name.partition("_")[2], index)
        save_image(directory / "images" / f"{index}.jpg", rgb)
        save_image(directory / "labels" / f"{index}.png", labels)
    for index in range(empty_count):
        save_image(directory / "images" / f"empty{index}.jpg", np.full((96, 128, 3), 170, np.uint8))
        save_image(directory / "labels" / f"empty{index}.png", np.zeros((96, 128), np.uint8))
    (directory / "parts.txt").write_text("background\ndisc\nbar\n")
    (directory / "exemplars.txt").write_text("".join(f"{index}\n" for index in range(exemplar_count)))
    return directory


def write_npy_pairs(root, name="car"):
    for split, seeds in {"train_1": [0], "train_10": [0, 1, 2], "val": [9], "test": [2, 3, 4]}.items():
        for seed in seeds:
            rgb, labels = draw_object("lolly", seed)
            save_image(root / name / split / f"{seed}.png", rgb)
            np.save(root / name / split / f"{seed}.npy", labels.astype(np.float64))
    return root / name


def write_voc(root, class_pairs):
    """Writes four images for each pair of class values: the disc has the first and the bar the second."""
    directory, names = root / "VOC2012", []
    for index, pair in enumerate(pair for pair in class_pairs for _ in range(4)):
        names.append(name := f"2007_{index:06}")
        rgb, labels = draw_object("lolly", index)
        values = np.array([0, *pair], np.uint8)[labels]
        values[cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0] = 255
        mask = Image.fromarray(values)
        mask.putpalette(np.random.default_rng(0).bytes(768))
        (directory / "SegmentationClass").mkdir(parents=True, exist_ok=True)
        mask.save(directory / "SegmentationClass" / f"{name}.png")
        save_image(directory / "JPEGImages" / f"{name}.jpg", rgb)
    (directory / "ImageSets" / "Segmentation").mkdir(parents=True)
    (directory / "ImageSets" / "Segmentation" / "val.txt").write_text("\n".join(names) + "\n")
    return directory


def write_fss1000(root, foreground_value=255):
    directory = root / "fewshot_data"
    for name in ("ab_wheel", "abe's_flyingfish"):
        for index in range(1, 11):
            rgb, labels = draw_object("lolly", index)
            mask = (labels > 0) * np.uint8(foreground_value)
            save_image(directory / name / f"{index}.jpg", rgb)
            save_image(directory / name / f"{index}.png", np.dstack([mask] * 3))
    return directory
