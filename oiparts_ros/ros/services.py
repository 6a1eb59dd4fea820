"""The node's services. They run off the executor's thread, so that they do not block the frames."""

from collections.abc import Sequence
from concurrent import futures
from functools import partial
from io import BytesIO
from itertools import chain
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node

from oiparts_ros.arrays import compute_part_mask
from oiparts_ros.errors import InputError, OIPartsError, format_error
from oiparts_ros.library.names import normalize_name
from oiparts_ros.library.object_file import read_object, write_object
from oiparts_ros.library.objects import View, format_missed_parts
from oiparts_ros.messages.factory import Message, create_ros_message
from oiparts_ros.messages.images import create_image_message, decode_labels, decode_rgb, is_empty
from oiparts_ros.messages.parts import create_object_message, create_part_messages, create_view_message
from oiparts_ros.ros.engine import Engine
from oiparts_ros.ros.interfaces import SERVICES
from oiparts_ros.ros.session import lower_thread_priority, run_in_thread
from oiparts_ros.ros.statistics import format_traceback
from oiparts_ros.teaching.annotations import read_exemplar
from oiparts_ros.teaching.clicks import Click

type Fields = dict[str, Any]

_MUTATING_SERVICES = ("teach", "forget", "import_object", "remove_view", "rename", "restore")


class ServiceHandlers:
    """One method for each service, with the service's name. They may run concurrently."""

    def __init__(self, engine: Engine) -> None:
        from oiparts_ros.teaching.sam import ClickLabeller  # imports torch

        self._engine = engine
        self._segmenter = engine.segmenter
        self._click_labeler = ClickLabeller(engine.segmenter.settings)

    def handle_request(self, service: str, request: Message) -> Fields:
        """The response's fields. Raises an error that names the cause if the request fails."""
        if self._engine.get_options().read_only and service in (*_MUTATING_SERVICES, "export_object"):
            raise InputError(
                f"{service} is refused, because the node's read_only parameter is set", code="read_only"
            )
        fields: Fields = getattr(self, service)(request)
        if service in _MUTATING_SERVICES:
            self._engine.publish_changes()
        return fields

    def teach(self, request: Message) -> Fields:
        name = normalize_name(request.name, "object")
        if not request.negative:
            return self._teach_views(
                name, [self._create_view(request)], add=request.add, replace=request.replace
            )
        if request.replace:
            raise InputError("a negative view adds to a taught object, so replace must be false")
        self._segmenter.catalog.get(name)  # fails before the wait for a frame
        return self._teach_views(name, [self._create_negative_view(request)], add=True, replace=False)

    def preview_labels(self, request: Message) -> Fields:
        if not (is_empty(request.image) or _list_label_sources(request)):
            self._click_labeler.prepare(decode_rgb(request.image))
            return {"message": "ready for clicks on this image"}
        view = self._create_view(request)
        return {"labels": create_image_message(create_ros_message, view.labels), "parts": list(view.parts)}

    def forget(self, request: Message) -> Fields:
        self._segmenter.forget(request.name)
        return {"message": f"forgot {request.name!r}"}

    def remove_view(self, request: Message) -> Fields:
        self._segmenter.remove_view(request.name, request.view_id)
        return {"message": f"removed view {request.view_id} of {request.name!r}"}

    def rename(self, request: Message) -> Fields:
        self._segmenter.rename(request.name, request.new_name, part=request.part or None)
        subject = f"the part {request.part!r} of {request.name!r}" if request.part else repr(request.name)
        return {"message": f"renamed {subject} to {request.new_name!r}"}

    def restore(self, request: Message) -> Fields:
        taught = self._segmenter.restore(request.name)
        return {"message": f"restored {taught.name!r}; its view count is {len(taught.views)}"}

    def list_objects(self, request: Message) -> Fields:
        catalog = self._segmenter.catalog
        return {
            "revision": catalog.revision,
            "objects": [
                create_object_message(create_ros_message, taught, is_active=self._segmenter.is_active(name))
                for name, taught in catalog.objects.items()
            ],
            "restorable": list(dict.fromkeys(snapshot.name for snapshot in reversed(catalog.history))),
            "read_only": self._engine.get_options().read_only,
        }

    def list_views(self, request: Message) -> Fields:
        taught = self._segmenter.catalog.get(request.name)
        return {"views": [create_view_message(create_ros_message, taught, view) for view in taught.views]}

    def segment(self, request: Message) -> Fields:
        result, header, warning = self._engine.segment_request(request.image, request.camera)
        return {
            "message": warning,
            "labels": create_image_message(create_ros_message, result.labels, header),
            "instances": create_image_message(create_ros_message, result.instances, header),
            "parts": create_part_messages(create_ros_message, result.parts),
            "pose_frame_id": self._engine.get_options().get_pose_frame_id(header.frame_id),
            "label_info": self._engine.get_stream(request.camera).publishers.create_label_info(result.legend),
        }

    def export_object(self, request: Message) -> Fields:
        write_object(self._segmenter.catalog.get(request.name), file := BytesIO())
        return {"data": file.getvalue()}

    def import_object(self, request: Message) -> Fields:
        try:
            taught = read_object(BytesIO(request.data))
        except InputError as error:
            raise InputError(f"cannot import the file: {error}") from None
        name = request.name or taught.name
        fields = self._teach_views(name, taught.views, add=request.add, replace=request.replace)
        return {"message": fields["message"]}

    def _teach_views(self, name: str, views: Sequence[View], *, add: bool, replace: bool) -> Fields:
        known = self._segmenter.catalog.objects.get(normalize_name(name, "object"))
        taught = self._segmenter.teach_views(name, views, add=add, replace=replace)
        stored_views = [taught.find_equal_view(view) or view for view in views]
        fields: Fields = {"view_id": stored_views[-1].view_id}
        if known and not replace and taught.views == known.views:
            return fields | {"message": f"{taught.name!r} already has these views; nothing was added"}
        if all(view.is_negative for view in views):
            return fields | {"message": f"added a negative view to {taught.name!r}, view {len(taught.views)}"}
        channel_counts = self._segmenter.count_channels(taught.name)
        parts = (
            f"{part} (id {id_}, {sum(view.areas.get(part, 0) for view in views)} px, "
            f"{channel_counts[part]} channels)"
            for part, id_ in taught.ids.items()
        )
        message = f"taught {taught.name!r}, view {len(taught.views)}: {', '.join(parts)}"
        new_parts = [part for part in taught.ids if known and part not in known.ids]
        if new_parts:
            message += f"; new parts: {', '.join(new_parts)}"
        missed = (self._segmenter.find_missed_parts(taught.name, view.view_id) for view in stored_views)
        if missed_parts := list(dict.fromkeys(chain.from_iterable(missed))):
            message += f"; {format_missed_parts(missed_parts)}"
        return fields | {"message": message, "new_parts": new_parts, "missed_parts": missed_parts}

    def _create_negative_view(self, request: Message) -> View:
        if request.clicks or request.file:
            view = self._create_view(request)
            return View.from_negative(view.rgb, compute_part_mask(view.labels))
        rgb = self._engine.get_request_rgb(request.image, request.camera)
        return View.from_negative(rgb, None if is_empty(request.labels) else decode_labels(request.labels))

    def _create_view(self, request: Message) -> View:
        if len(sources := _list_label_sources(request)) != 1:
            actual = " and ".join(sources) or "none"
            raise InputError(f"set exactly one of labels, clicks and file; this request has {actual}")
        if request.file:
            return self._read_view(request)
        rgb = self._engine.get_request_rgb(request.image, request.camera)
        if not request.clicks:
            return View.from_arrays(rgb, decode_labels(request.labels), request.parts)
        clicks = [Click(click.part, click.x, click.y, click.positive) for click in request.clicks]
        return self._click_labeler.label(rgb, clicks, request.parts)

    def _read_view(self, request: Message) -> View:
        if not is_empty(request.image):
            raise InputError("image must be empty when file is set, because the file names its own image")
        if not (exemplar_directory := self._engine.get_options().exemplar_dir):
            raise InputError("file requires the node's exemplar_dir parameter, which is empty")
        return read_exemplar(request.file, parts=request.parts, root=exemplar_directory)


class ServiceServers:
    """The servers exist in every lifecycle state, so that a client always gets a response."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._handlers: ServiceHandlers | None = None
        self._pool = futures.ThreadPoolExecutor(4, "service", lower_thread_priority)
        self._running_jobs: set[futures.Future[Fields]] = set()
        group = ReentrantCallbackGroup()
        for name, service_type in SERVICES.items():
            node.create_service(
                service_type, f"~/{name}", partial(self._serve_request, name), callback_group=group
            )

    def set_handlers(self, handlers: ServiceHandlers | None) -> None:
        """Replaces the handlers, and waits for the running requests. With None, requests fail."""
        self._handlers = handlers
        futures.wait(self._running_jobs)

    async def _serve_request(self, name: str, request: Message, response: Message) -> Message:
        job = self._pool.submit(self._dispatch_request, name, request)
        self._running_jobs.add(job)
        fields = await run_in_thread(self._node, job)
        self._running_jobs.remove(job)
        return type(response)(**fields)

    def _dispatch_request(self, name: str, request: Message) -> Fields:
        if (handlers := self._handlers) is None:
            return {"success": False, "message": "the node is unconfigured; configure it first"}
        try:
            fields = handlers.handle_request(name, request)
        except Exception as error:  # any error fails this request only
            self._node.get_logger().warning(f"{name} failed: {format_error(error)}{format_traceback(error)}")
            code = error.code if isinstance(error, OIPartsError) else ""
            return {"success": False, "message": format_error(error), "error_code": code}
        if name in _MUTATING_SERVICES:
            self._node.get_logger().info(fields["message"])
        return {"success": True, **fields}


def _list_label_sources(request: Message) -> list[str]:
    """The names of the request's annotation fields that are set."""
    sources = {"labels": not is_empty(request.labels), "clicks": request.clicks, "file": request.file}
    return [name for name, source in sources.items() if source]
