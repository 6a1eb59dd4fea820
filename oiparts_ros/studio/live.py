"""The live view's routes: the node's status, its overlay stream, and actions on a streamed frame."""

import asyncio
from collections import deque
from contextlib import suppress
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

import numpy as np
from fastapi import APIRouter, Depends, WebSocket, WebSocketDisconnect
from pydantic import BaseModel, Field

from oiparts_ros.arrays import Rgb
from oiparts_ros.errors import InputError
from oiparts_ros.messages.factory import Message
from oiparts_ros.messages.images import StreamDecoder, decode_labels, decode_rgb
from oiparts_ros.pictures import MIN_BIT_DEPTH, encode_jpeg
from oiparts_ros.ros.client import Client
from oiparts_ros.studio.frames import FrameSynchronizer, LiveFrame, find_instance
from oiparts_ros.studio.labeling import IMAGE_EXPIRED, SnapshotCache, teach_view
from oiparts_ros.studio.monitor import NodeMonitor
from oiparts_ros.utils.resizing import limit_image_size

_MAX_STREAM_RATE_HZ = 15  # per websocket; encoding and displaying more takes CPU time from the node
_MAX_STREAM_SIDE = 1280  # pixels
_RETAINED_FRAME_COUNT = 8  # per websocket; only these frames can be acted on
_STREAMED_PART_FIELDS = ("id", "object", "track_id", "confidence", "area")


class RelativePoint(BaseModel):
    """In fractions of the image's width and height, because the stream may be downscaled."""

    x: float = Field(ge=0, lt=1)
    y: float = Field(ge=0, lt=1)


def create_router(client: Client, monitor: NodeMonitor, snapshots: SnapshotCache) -> APIRouter:
    router = APIRouter()
    frames_by_key: WeakValueDictionary[str, LiveFrame] = WeakValueDictionary()

    def get_frame(key: str) -> tuple[LiveFrame, Rgb]:
        if (frame := frames_by_key.get(key)) is None:
            raise InputError("the frame is no longer buffered; try again on a new one", code=IMAGE_EXPIRED)
        bit_depth = int(monitor.get_camera_values(frame.camera).get("bit_depth", MIN_BIT_DEPTH))
        return frame, StreamDecoder(bit_depth).decode_rgb(frame.image)

    @router.get("/status")
    def get_status() -> dict[str, Any]:
        reports = monitor.reports
        error = "" if reports else monitor.describe_outage()
        return {"node": client.target, "error": error, "reports": reports}

    @router.post("/frames/{key}/freeze")
    def freeze_frame(key: str) -> dict[str, str]:
        _, rgb = get_frame(key)
        return {"snapshot": snapshots.add_image(rgb)}

    @router.post("/frames/{key}/reject", dependencies=[Depends(monitor.require_node)])
    def reject_detection(key: str, point: RelativePoint) -> dict[str, Any]:
        """Adds the instance that the frame shows at `point` as a negative view of its object."""
        frame, rgb = get_frame(key)
        pixel = int(point.y * rgb.shape[0]), int(point.x * rgb.shape[1])
        if not (displayed := find_instance(decode_labels(frame.labels), frame.parts.parts, *pixel)):
            raise InputError("nothing is detected there; click on a colored part of the false detection")
        name, mask = displayed
        # The detector's mask also covers the instance's unlabeled pixels. The displayed mask remains for
        # a track that is too weak to be detected in a single image.
        result = client.segment(rgb)
        instances = decode_labels(result.instances)
        if any(part.object == name and part.instance == instances[pixel] for part in result.parts):
            mask = instances == instances[pixel]
        return {"name": name} | teach_view(client, rgb, mask.astype(np.uint8), name=name, negative=True)

    @router.websocket("/frames")
    async def stream_frames(websocket: WebSocket, camera: str = "") -> None:
        """Responds to each message with the latest frame. The other frames are dropped before encoding."""
        if (topic := monitor.get_camera_values(camera).get("topic")) is None:
            await websocket.close()
            return
        await websocket.accept()
        frame_requested, frame_available = asyncio.Event(), asyncio.Event()
        latest_frame: deque[LiveFrame] = deque(maxlen=1)
        loop = asyncio.get_running_loop()

        def submit_frame(frame: LiveFrame) -> None:
            latest_frame.append(frame)
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(frame_available.set)

        async def send_frames() -> None:
            # The strong references that keep the entries of `frames_by_key` alive.
            retained_frames: deque[LiveFrame] = deque(maxlen=_RETAINED_FRAME_COUNT)
            while await frame_requested.wait() and await frame_available.wait():
                next_send_time = loop.time() + 1 / _MAX_STREAM_RATE_HZ
                frame_requested.clear()
                frame_available.clear()
                retained_frames.append(frame := latest_frame[0])
                frames_by_key[key := uuid4().hex] = frame
                jpeg = await asyncio.to_thread(_encode_overlay, frame.overlay)
                await websocket.send_json(
                    {"key": key, "parts": list(map(_serialize_part, frame.parts.parts))}
                )
                await websocket.send_bytes(jpeg)
                await asyncio.sleep(next_send_time - loop.time())

        synchronizer = FrameSynchronizer(submit_frame, camera)
        with synchronizer.subscribe_topics(client, topic), suppress(WebSocketDisconnect):
            async with asyncio.TaskGroup() as tasks:
                send_task = tasks.create_task(send_frames())
                async for _ in websocket.iter_text():
                    frame_requested.set()
                send_task.cancel()

    return router


def _serialize_part(part: Message) -> dict[str, Any]:
    return {field: getattr(part, field) for field in _STREAMED_PART_FIELDS}


def _encode_overlay(overlay: Message) -> bytes:
    return encode_jpeg(limit_image_size(decode_rgb(overlay), _MAX_STREAM_SIDE))
