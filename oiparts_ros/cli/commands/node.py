"""`oiparts node`: the ROS 2 node."""

import signal
import sys

import click


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[--ros-args ...]")
def node(arguments: tuple[str, ...]) -> None:
    """Run the ROS 2 node.

    \b
    oiparts node --ros-args -r image:=/camera/color/image_raw -p preset:=realtime
    """
    if arguments and arguments[0] != "--ros-args":
        raise click.UsageError("the node takes ROS arguments only, such as: --ros-args -p device:=cpu")
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: sys.exit(0))  # while ROS is still being imported

    from oiparts_ros.ros.node import run_node

    run_node(arguments)
