"""Generated datasets in the RGB-D and BOP layouts, and a mock segmenter that detects their objects."""

import json
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
from helpers.dataset_fixtures import save_image
from scipy import ndimage

from oiparts_ros.evaluation import evaluator
from oiparts_ros.library.catalog import Catalog
from oiparts_ros.results import Part, Result, Roi

SHAPE = (48, 128)
CAMERA = {"fx": 100.0, "fy": 110.0, "cx": 64.0, "cy": 24.0}
DEPTH_VALUE = 800
# Each character of a frame description draws one 32 x 16 object, from left to right.
TRUE_POSITIVE, FALSE_NEGATIVE, PHANTOM, IGNORED = "TFPI"


def get_object_slices(index):
    return slice(8, 40), slice(32 * index + 8, 32 * index + 24)


def draw_frame(description):
    """Returns the image, part labels and instance ids. All objects but false negatives are white."""
    rgb = np.zeros((*SHAPE, 3), np.uint8)
    labels, instances = np.zeros((2, *SHAPE), np.uint8)
    for index, outcome in enumerate(description):
        box = get_object_slices(index)
        rgb[box] = 0 if outcome == FALSE_NEGATIVE else 255
        if outcome in (TRUE_POSITIVE, FALSE_NEGATIVE):
            labels[box], instances[box] = 1, index + 1
        elif outcome == IGNORED:
            labels[box] = 255
    return rgb, labels, instances


def write_rgbd_dataset(directory, *, has_part_labels=True):
    """Three scenes of one frame each. The mug has exemplars in scenes a and b, and the can in scene a."""
    frames = {"a": "T", "b": "TFI", "c": "TP"}
    exemplars = [("mug", "a"), ("mug", "b"), ("can", "a")]
    index = {
        "exemplars": [
            {"name": f"{category}_{scene}", "category": category, "parts": ["body"], "scene": scene}
            for category, scene in exemplars
        ],
        "frames": [{"name": f"{scene}0", "scene": scene, "camera": CAMERA} for scene in frames],
    }
    for exemplar in index["exemplars"]:
        rgb, labels, _ = draw_frame(TRUE_POSITIVE)
        save_image(directory / "exemplars" / f"{exemplar['name']}.jpg", rgb)
        save_image(directory / "exemplars" / f"{exemplar['name']}.labels.png", labels)
    for scene, description in frames.items():
        rgb, labels, instances = draw_frame(description)
        save_image(directory / "frames" / f"{scene}0.jpg", rgb)
        save_image(directory / "frames" / f"{scene}0.depth.png", np.full(SHAPE, DEPTH_VALUE, np.uint16))
        for category in ("mug",) if scene == "c" else ("mug", "can"):
            save_image(directory / category / f"{scene}0.instances.png", instances)
            if has_part_labels:
                save_image(directory / category / f"{scene}0.labels.png", labels)
    (directory / "index.json").write_text(json.dumps(index))
    return directory


def write_bop_split(root, scenes):
    """`scenes` maps a scene id to its frames, each a list of (obj_id, visib_fract, px_count_visib)."""
    directory = root / "toys" / "test"
    matrix = [CAMERA["fx"], 0, CAMERA["cx"], 0, CAMERA["fy"], CAMERA["cy"], 0, 0, 1]
    for scene_id, frames in scenes.items():
        scene_directory = directory / f"{scene_id:06}"
        files = {"scene_gt": {}, "scene_gt_info": {}, "scene_camera": {}}
        for image_id, instances in enumerate(frames, 1):
            save_image(
                scene_directory / "rgb" / f"{image_id:06}.png", draw_frame(TRUE_POSITIVE * len(instances))[0]
            )
            save_image(
                scene_directory / "depth" / f"{image_id:06}.png", np.full(SHAPE, DEPTH_VALUE, np.uint16)
            )
            for index in range(len(instances)):
                mask = np.zeros(SHAPE, np.uint8)
                mask[get_object_slices(index)] = 255
                save_image(scene_directory / "mask_visib" / f"{image_id:06}_{index:06}.png", mask)
            files["scene_gt"][image_id] = [{"obj_id": i[0], "cam_t_m2c": [0, 0, 80]} for i in instances]
            files["scene_gt_info"][image_id] = [
                {"visib_fract": i[1], "px_count_visib": i[2]} for i in instances
            ]
            files["scene_camera"][image_id] = {"cam_K": matrix, "depth_scale": 0.1}
        for name, content in files.items():
            (scene_directory / f"{name}.json").write_text(json.dumps(content))
    return directory


def edit_json(path, edit):
    content = json.loads(path.read_text())
    edit(content)
    path.write_text(json.dumps(content))


def mock_segmenter(monkeypatch):
    """Makes `oiparts eval` report each white region as an instance of the last taught object.

    Returns a namespace: `calls` has the depth and intrinsics of each call, and `threshold` is settable.
    """
    state = SimpleNamespace(calls=[], threshold=127)

    class ThresholdSegmenter:
        def __init__(self, **settings):
            self.catalog = Catalog()

        def teach_views(self, name, views, *, add):
            self.catalog = self.catalog.with_views(name, tuple(views), add=add, replace=False)

        def segment(self, rgb, *, depth=None, intrinsics=None):
            state.calls.append((depth, intrinsics))
            instances, count = ndimage.label(rgb.min(axis=2) > state.threshold)
            label, roi = self.catalog.legend.labels[-1], Roi(0, 0, *rgb.shape[1::-1])
            parts = tuple(
                Part(label.object, label.name, label.id, index, 0.9, int((instances == index).sum()), roi)
                for index in range(1, count + 1)
            )
            labels = (instances > 0) * np.uint8(label.id)
            return Result(labels, instances.astype(np.uint8), parts, self.catalog.legend)

    monkeypatch.setattr(evaluator, "Segmenter", ThresholdSegmenter)
    monkeypatch.setattr(evaluator, "load_backbones", lambda settings: [Mock(precision="mock")])
    monkeypatch.setattr(evaluator, "load_sam", lambda settings: None)
    return state
