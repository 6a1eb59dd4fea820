"""The library's routes: list, rename, delete, restore, export and import objects, and manage their views.

Object names are arbitrary text, so they are query parameters and never path segments.
"""

from base64 import b64encode
from io import BytesIO
from typing import Annotated, Any

from fastapi import APIRouter, Body, Response

from oiparts_ros.errors import NAME_TAKEN, InputError
from oiparts_ros.library.names import to_topic_token
from oiparts_ros.library.object_file import SUFFIX, read_object
from oiparts_ros.messages.factory import Message
from oiparts_ros.ros.client import Client


class ImportConflictError(InputError):
    """The imported object's `name` is taken. The page needs it, and cannot read it from the file."""

    def __init__(self, message: str, name: str) -> None:
        super().__init__(message, code=NAME_TAKEN)
        self.name = name


def create_router(client: Client) -> APIRouter:
    router = APIRouter(prefix="/objects")

    @router.get("")
    def list_objects() -> dict[str, Any]:
        response = client.call("list_objects")
        return {
            "objects": list(map(_serialize_object, response.objects)),
            "restorable": list(response.restorable),
            "read_only": response.read_only,
        }

    @router.delete("")
    def delete_object(name: str) -> None:
        client.forget(name)

    @router.post("/rename")
    def rename_object_or_part(name: str, new_name: str, part: str = "") -> None:
        client.rename(name, new_name, part=part or None)

    @router.post("/restore")
    def restore_object(name: str) -> None:
        client.restore(name)

    @router.get("/views")
    def list_views(name: str) -> list[dict[str, Any]]:
        return list(map(_serialize_view, client.list_views(name)))

    @router.delete("/views")
    def remove_view(name: str, view_id: str) -> None:
        client.remove_view(name, view_id)

    @router.get("/file")
    def export_object(name: str) -> Response:
        return Response(client.export_object(name), media_type="application/zip")

    @router.post("/file")
    def import_object(
        data: Annotated[bytes, Body()] = b"", name: str = "", add: bool = False, replace: bool = False
    ) -> dict[str, str]:
        try:
            return {"message": client.import_object(data, name, add=add, replace=replace)}
        except InputError as error:
            if error.code != NAME_TAKEN:
                raise
            raise ImportConflictError(str(error), name or read_object(BytesIO(data)).name) from None

    return router


def _serialize_object(taught: Message) -> dict[str, Any]:
    return {
        "name": taught.name,
        "file": to_topic_token(taught.name) + SUFFIX,
        "views": taught.views,
        "parts": [{"name": name, "id": id_} for name, id_ in zip(taught.parts, taught.ids, strict=True)],
        "thumbnail": _create_data_url(taught.thumbnail),
    }


def _serialize_view(view: Message) -> dict[str, Any]:
    return {
        "view_id": view.view_id,
        "is_negative": view.is_negative,
        "parts": list(view.parts),
        "thumbnail": _create_data_url(view.thumbnail),
    }


def _create_data_url(jpeg: Message) -> str:
    return f"data:image/jpeg;base64,{b64encode(jpeg.data).decode()}"
