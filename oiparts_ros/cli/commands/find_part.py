"""`oiparts find-part`: the pose of one part, from a running node's action."""

import json
from typing import TYPE_CHECKING, Any

import click

from oiparts_ros.cli.client_options import node_option

if TYPE_CHECKING:
    from oiparts_ros.messages.factory import Message


@click.command("find-part")
@click.argument("object_name", metavar="OBJECT")
@click.argument("part")
@click.option("--camera", default="", help="One of the node's cameras.  [default: any]")
@click.option("--target-frame", default="", help="The frame of the poses.  [default: the node's]")
@click.option(
    "--track-id", type=click.IntRange(0, 2**32 - 1), default=0, help="One physical object.  [default: any]"
)
@click.option("--min-confidence", type=click.FloatRange(0, 1), default=0.0, help="Ignore parts below it.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86400, min_open=True),
    default=10.0,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for the part.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the action's result as JSON, also on failure.")
@node_option
def find_part(object_name: str, part: str, as_json: bool, node: str, **goal_fields: Any) -> None:
    """Wait for a part in a running node's next frames, and print its pose.

    Each candidate is one line, the best first, in meters. Without one, the exit status is 1 and the error
    names the reason.

    \b
    oiparts find-part mug handle --target-frame base_link
    """
    from oiparts_ros.ros.client import connect
    from oiparts_ros.ros.interfaces import FindReason

    with connect(node) as client:
        result = client.find_part(object_name, part, **goal_fields)
    reason_name = FindReason(result.reason).name
    if as_json:
        click.echo(json.dumps(_get_fields(result) | {"reason_name": reason_name}, default=_get_fields))
    else:
        for candidate in result.candidates:
            click.echo(_format_candidate(candidate, result.pose.header.frame_id))
    if not result.success:
        raise click.ClickException(f"{reason_name}: {result.message}")


def _get_fields(message: "Message") -> dict[str, Any]:
    return {name: getattr(message, name) for name in message.get_fields_and_field_types()}


def _format_candidate(part: "Message", frame_id: str) -> str:
    vectors = {
        "position": part.pose.position,
        "orientation": part.pose.orientation,
        "approach": part.approach,
    }
    values = [
        " ".join([name, *(f"{value:.3f}" for value in _get_fields(vector).values())])
        for name, vector in vectors.items()
    ]
    values += [f"confidence {part.confidence:.2f}", f"track {part.track_id}", *["truncated"] * part.truncated]
    return f"{part.object}/{part.name} in {frame_id}: {', '.join(values)}"
