"""The editor's routes: upload an image, label it by clicks or by prediction, and teach it.

A snapshot is an image that is being labeled. The server caches it, so that requests carry only its key.
"""

import hashlib
import threading
import zlib
from base64 import b64decode, b64encode
from typing import Annotated, Any

import numpy as np
from cachetools import LRUCache
from fastapi import APIRouter, Body, Depends, Response
from pydantic import Base64Bytes, BaseModel, Field

from oiparts_ros.arrays import BACKGROUND, UNLABELED, Labels, Rgb
from oiparts_ros.errors import InputError
from oiparts_ros.limits import MAX_PARTS
from oiparts_ros.messages.factory import create_ros_message
from oiparts_ros.messages.images import create_image_message, decode_labels
from oiparts_ros.overlay import PALETTE
from oiparts_ros.pictures import encode_png, read_rgb
from oiparts_ros.ros.client import Client
from oiparts_ros.studio.monitor import NodeMonitor
from oiparts_ros.teaching.annotations import is_single_image, read_uploaded_files
from oiparts_ros.teaching.clicks import Click
from oiparts_ros.utils.resizing import limit_image_size

IMAGE_EXPIRED = "image_expired"  # the error code for a key that is no longer cached
MAX_SNAPSHOT_COUNT = 16
_MAX_SNAPSHOT_SIDE = 1920  # pixels; larger images render slowly on tablets, and the models downscale anyway


class SnapshotCache:
    """A thread-safe LRU cache of images. Keys are content hashes, so they survive a restart."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._images: LRUCache[str, Rgb] = LRUCache(MAX_SNAPSHOT_COUNT)

    def add_image(self, rgb: Rgb) -> str:
        """Stores `rgb`, downscaled to at most `_MAX_SNAPSHOT_SIDE`, and returns its key."""
        rgb = limit_image_size(rgb, _MAX_SNAPSHOT_SIDE)
        key = hashlib.sha256(repr(rgb.shape).encode() + rgb.tobytes()).hexdigest()
        with self._lock:
            self._images[key] = rgb
        return key

    def get_image(self, key: str) -> Rgb:
        with self._lock:
            if key not in self._images:
                raise InputError(
                    "the image is no longer in the studio's cache; open it again", code=IMAGE_EXPIRED
                )
            return self._images[key]


class UploadRequest(BaseModel):
    files: dict[str, Base64Bytes]  # by path
    parts: list[str] = []  # for label images, which carry no part names
    image_name: str = ""  # selects one of several images


class ClickRequest(BaseModel):
    """Identifies its part by label value, so that a part can be clicked before it has a name."""

    value: int = Field(ge=1, le=MAX_PARTS)
    x: float
    y: float
    positive: bool


class TeachRequest(BaseModel):
    name: str
    parts: list[str]
    labels: str  # in the format of `pack_labels`
    add: bool = False
    replace: bool = False


def pack_labels(labels: Labels) -> str:
    """Serializes (H, W) uint8 `labels` for JSON, with zlib and base64. js/api.js has the counterpart."""
    return b64encode(zlib.compress(labels.tobytes(), 1)).decode()


def unpack_labels(packed: str, height: int, width: int) -> Labels:
    """The inverse of `pack_labels`. Raises `InputError` unless there are `height` x `width` pixels."""
    try:
        data = zlib.decompressobj().decompress(b64decode(packed), height * width + 1)
        return np.frombuffer(data, np.uint8).reshape(height, width)
    except (ValueError, zlib.error):
        raise InputError(f"the labels do not fit the {width} x {height} image; reload the page") from None


def teach_view(client: Client, rgb: Rgb, labels: Labels, **fields: Any) -> dict[str, Any]:
    """Like `Client.teach`, but returns the response's structured fields instead of its message."""
    response = client.call(
        "teach",
        image=create_image_message(create_ros_message, rgb),
        labels=create_image_message(create_ros_message, labels),
        **fields,
    )
    return {
        "view_id": response.view_id,
        "new_parts": list(response.new_parts),
        "missed_parts": list(response.missed_parts),
    }


def create_router(client: Client, monitor: NodeMonitor, snapshots: SnapshotCache) -> APIRouter:
    router = APIRouter()
    actions = APIRouter(prefix="/snapshots/{key}", dependencies=[Depends(monitor.require_node)])

    @router.get("/palette")
    def get_palette() -> list[str]:
        return [f"#{color.tobytes().hex()}" for color in PALETTE]

    @router.post("/snapshots")
    def upload_files(request: UploadRequest) -> dict[str, Any]:
        if is_single_image(list(request.files)):
            return {"snapshot": snapshots.add_image(read_rgb(*request.files.values()))}
        view = read_uploaded_files(request.files, parts=request.parts, picture=request.image_name or None)
        labels = pack_labels(limit_image_size(view.labels, _MAX_SNAPSHOT_SIDE))
        return {"snapshot": snapshots.add_image(view.rgb), "parts": view.parts, "labels": labels}

    @router.get("/snapshots/{key}")
    def get_image(key: str) -> Response:
        return Response(encode_png(snapshots.get_image(key)), media_type="image/png")

    @actions.post("/prepare")
    def prepare_image(key: str) -> None:
        """Has the node compute SAM's image embedding before the first click."""
        client.preview_labels(snapshots.get_image(key))

    @actions.post("/clicks")
    def apply_clicks(key: str, clicks: Annotated[list[ClickRequest], Body(min_length=1)]) -> dict[str, str]:
        # Each part is named after its label value, so the node's label values equal the page's.
        preview = client.preview_labels(
            snapshots.get_image(key),
            clicks=[Click(str(click.value), click.x, click.y, click.positive) for click in clicks],
            parts=[str(value) for value in range(1, max(click.value for click in clicks) + 1)],
        )
        return {"labels": pack_labels(decode_labels(preview.labels))}

    @actions.post("/predict")
    def predict_labels(key: str, name: Annotated[str, Body(embed=True)]) -> dict[str, Any]:
        """Segments object `name`. Other objects become UNLABELED, so they are not taught as background."""
        result = client.segment(snapshots.get_image(key))
        if not (part_labels := [label for label in result.label_info.labels if label.object == name]):
            raise InputError(f"no object is named {name!r}; teach it first")
        lookup_table = np.full(256, UNLABELED, np.uint8)
        lookup_table[[BACKGROUND, *(label.id for label in part_labels)]] = range(len(part_labels) + 1)
        return {
            "parts": [label.part for label in part_labels],
            "labels": pack_labels(lookup_table[decode_labels(result.labels)]),
        }

    @actions.post("/teach")
    def teach_object(key: str, request: TeachRequest) -> dict[str, Any]:
        rgb = snapshots.get_image(key)
        labels = unpack_labels(request.labels, *rgb.shape[:2])
        return teach_view(client, rgb, labels, **request.model_dump(exclude={"labels"}))

    router.include_router(actions)
    return router
