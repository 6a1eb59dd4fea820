"""Simulated videos of colored sprites, and a detector that finds them by color, for the tracker's logic."""

from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from helpers.library_fixtures import add_to_catalog
from skimage import data

from oiparts_ros.detection import Instance
from oiparts_ros.detection.base import Detector
from oiparts_ros.geometry.rois import compute_roi
from oiparts_ros.library.catalog import Catalog

_BACKGROUND = cv2.GaussianBlur(cv2.resize(data.camera(), (900, 900)), (0, 0), 1.5) // 2 + 60
_TEXTURE = cv2.resize(
    np.random.default_rng(0).uniform(0, 70, (9, 9)), (90, 90), interpolation=cv2.INTER_CUBIC
)


def render_frame(*centers, pan=0, size=(640, 480)):
    """A gray scene that `pan` moves to the left, with a sprite at each center: a red body, a green handle.

    Returns:
        The image, and labels with 1 on the bodies and 2 on the handles.
    """
    rgb = np.dstack([_BACKGROUND[100:580, 100 + pan : 740 + pan]] * 3)
    sprite, sprite_labels = (
        np.dstack([_TEXTURE.clip(0, 70) + 20] * 3).astype(np.uint8),
        np.zeros((90, 90), np.uint8),
    )
    sprite_labels[20:70, 10:60], sprite_labels[38:52, 60:86] = 1, 2
    sprite[sprite_labels == 1, 0] += 150
    sprite[sprite_labels == 2, 1] += 150
    labels = np.zeros((480, 640), np.uint8)
    for x, y in centers:
        shift = np.array([[1.0, 0, x - 45], [0, 1, y - 45]])
        moved = cv2.warpAffine(sprite_labels, shift, (640, 480), flags=cv2.INTER_NEAREST)
        cv2.copyTo(cv2.warpAffine(sprite, shift, (640, 480)), moved, rgb)
        labels |= moved
    return cv2.resize(rgb, size), cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST)


@dataclass
class Script:
    """What a test tells its detector to do, and what the detector did."""

    is_weak: bool = False
    is_blind: bool = False
    hides_handle: bool = False
    calls: list = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class ColorDetector(Detector):
    script: Script = field(default_factory=Script)

    @classmethod
    def create(cls):
        return cls(None, catalog=add_to_catalog(Catalog(), "mug", "body", "handle"))

    def with_catalog(self, catalog):
        return replace(self, catalog=catalog)

    def count_channels(self, name):
        raise NotImplementedError

    def find_missed_parts(self, taught, view):
        raise NotImplementedError

    def verify_instances(self, rgb, known):
        self.script.calls.append("verify")
        return [not self.script.is_blind] * len(known)

    def _search(self, rgb, known):
        self.script.calls.append("search")
        red, green, blue = rgb.astype(int).transpose(2, 0, 1)
        labels = ((red - blue > 80) + (green - blue > 80) * (1 if self.script.hides_handle else 2)).astype(
            np.uint8
        )
        count, components = cv2.connectedComponents(labels)
        taught, *_ = self.catalog.objects.values()
        rois = [compute_roi(components == index) for index in range(1, 1 if self.script.is_blind else count)]
        return [
            Instance(taught, labels[roi.slices], roi, {1: 0.9, 2: 0.9}, self.script.is_weak) for roi in rois
        ]


class DelayedExecutor(Executor):
    """Runs a job when the test calls `finish`, or when the tracker waits for it."""

    def __init__(self):
        self.wait_count = 0
        self.is_slow = False  # whether a wait with a timeout expires
        self.timeouts = []  # of all those waits
        self._jobs = []

    def submit(self, function, /, *arguments):
        future = Future()
        get_result = future.result

        def wait_for_result():
            self.wait_count += not future.done()
            self.finish()
            return get_result()

        def wait_with_timeout(timeout):
            self.timeouts.append(timeout)
            if self.is_slow or not timeout:
                raise TimeoutError
            wait_for_result()

        future.result, future.exception = wait_for_result, wait_with_timeout
        self._jobs.append((future, function, arguments))
        return future

    def finish(self):
        while self._jobs:
            future, function, arguments = self._jobs.pop(0)
            if future.set_running_or_notify_cancel():
                future.set_result(function(*arguments))
