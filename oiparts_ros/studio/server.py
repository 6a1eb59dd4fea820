"""The listening socket, the FastAPI application and the uvicorn server."""

import socket
from http import HTTPStatus
from ipaddress import ip_address
from pathlib import Path
from types import FrameType

import psutil
import uvicorn
from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from oiparts_ros.errors import NAME_TAKEN, InputError, OIPartsError, UnavailableError
from oiparts_ros.limits import MAX_OBJECT_BYTES
from oiparts_ros.ros.client import Client
from oiparts_ros.studio import labeling, live, objects, parameters
from oiparts_ros.studio.auth import API_PREFIX, AuthMiddleware
from oiparts_ros.studio.monitor import NodeMonitor

_STATIC_DIRECTORY = Path(__file__).with_name("page")
_STATUS_BY_ERROR_CODE = {
    NAME_TAKEN: HTTPStatus.CONFLICT,
    "read_only": HTTPStatus.FORBIDDEN,
    labeling.IMAGE_EXPIRED: HTTPStatus.GONE,
}


def create_listener(host: str, port: int) -> socket.socket:
    """Returns a listening TCP socket. Port 0 selects a free port."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise UnavailableError(
            f"cannot listen on {host}, port {port}: {error.strerror}; choose another --host or --port"
        ) from None
    # Inherited by connections. Nagle's algorithm and delayed ACKs would add 40 ms to small responses.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def list_urls(listener: socket.socket, token: str | None) -> list[str]:
    """Returns one URL per address of `listener`. `token` goes in the fragment, which browsers never send."""
    bound_address, port = listener.getsockname()[:2]
    hosts = [bound_address]
    if ip_address(bound_address).is_unspecified:
        hosts = [
            entry.address
            for interface in psutil.net_if_addrs().values()
            for entry in interface
            if entry.family == listener.family and "%" not in entry.address
        ]
    fragment = f"#token={token}" if token else ""
    return [f"http://{f'[{host}]' if ':' in host else host}:{port}/{fragment}" for host in hosts]


def run_server(client: Client, listener: socket.socket, token: str | None) -> None:
    """Serves the studio until SIGINT or SIGTERM."""
    monitor = NodeMonitor(client)
    config = uvicorn.Config(
        _create_app(client, monitor, token),
        log_level="warning",
        ws_max_size=1024,  # the page sends only requests for the next frame
        ws_per_message_deflate=False,  # JPEG is already compressed
        timeout_graceful_shutdown=2,
    )
    with client.subscribe_output("/diagnostics", monitor.on_diagnostics):
        _StudioServer(config, client).run([listener])


class _StudioServer(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, client: Client) -> None:
        super().__init__(config)
        self._client = client

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike the base class, does not re-raise the signal, so the exit status is 0."""
        self._client.cancel_calls()
        self.should_exit = True


def _create_app(client: Client, monitor: NodeMonitor, token: str | None) -> FastAPI:
    app = FastAPI(openapi_url=None, max_body_size=MAX_OBJECT_BYTES)
    app.add_middleware(AuthMiddleware, token=token)
    for error_type in (OIPartsError, RequestValidationError):
        app.add_exception_handler(error_type, _create_error_response)
    snapshots = labeling.SnapshotCache()
    for module in (live, labeling):
        app.include_router(module.create_router(client, monitor, snapshots), prefix=API_PREFIX)
    for router in (objects.create_router(client), parameters.create_router(client)):
        app.include_router(router, prefix=API_PREFIX, dependencies=[Depends(monitor.require_node)])
    app.mount("/", StaticFiles(directory=_STATIC_DIRECTORY, html=True))
    return app


def _create_error_response(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        return JSONResponse({"detail": error.errors()[0]["msg"]}, HTTPStatus.BAD_REQUEST)
    assert isinstance(error, OIPartsError)
    content = {"detail": str(error), "code": error.code}
    if isinstance(error, objects.ImportConflictError):
        content["name"] = error.name
    default_status = (
        HTTPStatus.BAD_REQUEST if isinstance(error, InputError) else HTTPStatus.SERVICE_UNAVAILABLE
    )
    return JSONResponse(content, _STATUS_BY_ERROR_CODE.get(error.code, default_status))
