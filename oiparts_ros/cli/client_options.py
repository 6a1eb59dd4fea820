"""The flags of the commands that call a running node."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from oiparts_ros.ros.client import Client

type Connect = Callable[[], AbstractContextManager["Client"]]

node_option = click.option(
    "--node", default="oiparts", show_default=True, help="The node's name, with its namespace."
)


def client_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --node and --timeout, and passes `connect` to `command`, for `with connect() as client`."""

    @node_option
    @click.option(
        "--timeout",
        type=click.FloatRange(0, min_open=True),
        metavar="SECONDS",
        help="The timeout of a call.  [default: 120, and 10 to discover the node]",
    )
    @functools.wraps(command)
    def invoke_with_client(node: str, timeout: float | None, **arguments: Any) -> None:
        def connect() -> AbstractContextManager["Client"]:
            from oiparts_ros.ros import client

            return client.connect(node, timeout)

        command(connect=connect, **arguments)

    return invoke_with_client


add_option = click.option("--add", is_flag=True, help="Add a view to an existing object.")
replace_option = click.option(
    "--replace", is_flag=True, help="Replace an existing object's views; its parts keep their ids."
)
