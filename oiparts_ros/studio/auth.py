"""Access control: token authentication, cross-origin checks and security headers."""

import re
import secrets
from contextlib import suppress
from http import HTTPStatus
from ipaddress import ip_address

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from oiparts_ros.errors import InputError

API_PREFIX = "/api"  # all other paths are static files, which need no token

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def resolve_token(bound_address: str, token: str | None) -> str | None:
    """Validates `token`. Without one, generates a token unless `bound_address` is a loopback address."""
    if token is None:
        return None if _is_loopback(bound_address) else secrets.token_hex(10)
    if not re.fullmatch(r"[A-Za-z0-9_-]{16,}", token):
        raise InputError("the token must be at least 16 letters, digits, - or _; choose another")
    return token


class AuthMiddleware:
    """Rejects cross-origin and unauthenticated requests and websockets, and adds the security headers.

    The token is never stored in a cookie, so a forged cross-site request cannot carry it.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        app = self._app
        if scope["type"] != "lifespan" and (error := self._check_access(HTTPConnection(scope))):
            status, detail = error
            app = JSONResponse({"detail": detail}, status) if scope["type"] == "http" else WebSocketClose()
        await app(scope, receive, send_with_headers)

    def _check_access(self, connection: HTTPConnection) -> tuple[HTTPStatus, str] | None:
        """Returns the status and message to reject `connection` with, or None to accept it."""
        headers = connection.headers
        host = headers.get("host", "")
        # DNS rebinding fails on the Host header here or, if there is a token, on the token below.
        if self._token is None and not _is_loopback(_strip_port(host)):
            return HTTPStatus.FORBIDDEN, "open the studio as localhost or 127.0.0.1, or start it with --token"
        if not connection.scope["path"].startswith(API_PREFIX):
            return None
        is_same_origin = headers.get("origin") in (None, f"http://{host}", f"https://{host}")
        if not is_same_origin or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            return HTTPStatus.FORBIDDEN, "the studio rejects cross-origin requests"
        # Browsers cannot set a websocket's headers, so the token may also be a query parameter.
        bearer_token = headers.get("authorization", "").removeprefix("Bearer ")
        request_token = connection.query_params.get("token") or bearer_token
        if self._token and not secrets.compare_digest(request_token.encode(), self._token.encode()):
            return (
                HTTPStatus.UNAUTHORIZED,
                "the token is missing or invalid; `oiparts studio` prints it when it starts",
            )
        return None


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def _strip_port(host: str) -> str:
    name, _, port = host.rpartition(":")
    return (name if port.isdigit() else host).strip("[]")
