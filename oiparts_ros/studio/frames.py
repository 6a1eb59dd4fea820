"""Joins a camera's images with the node's outputs for them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from oiparts_ros.arrays import Labels, Mask
from oiparts_ros.messages.factory import Message
from oiparts_ros.results import Roi
from oiparts_ros.ros.client import Client

_OUTPUT_TOPICS = ("labels", "overlay", "parts")
_MAX_BUFFERED_BYTES = 256 << 20  # per image topic


@dataclass(frozen=True, eq=False)
class LiveFrame:
    """A camera image, and the node's outputs with the same stamp."""

    camera: str
    image: Message
    labels: Message
    overlay: Message
    parts: Message


class FrameSynchronizer:
    """Calls `on_frame`, on the executor's thread, for each frame of which every message has arrived.

    A frame with a message lost in transport is dropped, so that no output is paired with another image.
    """

    def __init__(self, on_frame: Callable[[LiveFrame], None], camera: str = "") -> None:
        self._camera = camera
        self._on_frame = on_frame
        self._pending: dict[tuple[int, int], dict[str, Message]] = {}  # by stamp, in order of arrival

    @contextmanager
    def subscribe_topics(self, client: Client, image_topic: str) -> Iterator[None]:
        prefix = f"{self._camera}/" if self._camera else ""
        with ExitStack() as stack:
            stack.enter_context(client.subscribe_camera(image_topic, partial(self.add_message, "image")))
            for topic in _OUTPUT_TOPICS:
                stack.enter_context(client.subscribe_output(prefix + topic, partial(self.add_message, topic)))
            yield

    def add_message(self, field: str, message: Message) -> None:
        """`field` is the attribute of `LiveFrame` that `message` is for."""
        stamp = message.header.stamp.sec, message.header.stamp.nanosec
        messages = self._pending.setdefault(stamp, {})
        messages[field] = message
        if len(messages) > len(_OUTPUT_TOPICS):
            while stamp in self._pending:
                self._drop_oldest_frame()
            self._on_frame(LiveFrame(self._camera, **messages))
        elif field != "parts":
            while len(self._pending) > max(1, _MAX_BUFFERED_BYTES // max(1, len(message.data))):
                self._drop_oldest_frame()

    def _drop_oldest_frame(self) -> None:
        del self._pending[next(iter(self._pending))]


def find_instance(labels: Labels, parts: list[Message], row: int, column: int) -> tuple[str, Mask] | None:
    """Returns the object name and the (H, W) mask of the instance at a pixel, or None on the background.

    The node streams no instance image, so a part's pixels are those with its id inside its ROI.
    """
    masks: dict[tuple[str, int], Mask] = {}
    for part in parts:
        slices = Roi(*(getattr(part.roi, field) for field in Roi._fields)).slices
        mask = masks.setdefault((part.object, part.instance), np.zeros(labels.shape, bool))
        mask[slices] |= labels[slices] == part.id
    # With nested ROIs, the outer mask contains the inner one, so the smallest match is selected.
    matches = [(name, mask) for (name, _), mask in masks.items() if mask[row, column]]
    return min(matches, key=lambda match: np.count_nonzero(match[1]), default=None)
