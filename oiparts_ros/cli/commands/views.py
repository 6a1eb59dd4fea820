"""`oiparts views` and `remove-view`: manage the views of a running node's object."""

import json
from pathlib import Path

import click

from oiparts_ros.cli.client_options import Connect, client_options
from oiparts_ros.utils.output_files import write_output


@click.command("views")
@click.argument("name")
@click.option("--json", "as_json", is_flag=True, help="Print each view as a line of JSON.")
@click.option(
    "--thumbnails",
    "thumbnail_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write each view's thumbnail into this directory, as view-VIEW_ID.jpg.",
)
@client_options
def list_views(name: str, as_json: bool, thumbnail_directory: Path | None, connect: Connect) -> None:
    """List the views of a running node's object, with their ids."""
    with connect() as client:
        views = client.list_views(name)
    for view in views:
        if as_json:
            click.echo(json.dumps({key: getattr(view, key) for key in ("view_id", "is_negative", "parts")}))
        else:
            click.echo(f"{view.view_id}: {'(negative)' if view.is_negative else ', '.join(view.parts)}")
        if thumbnail_directory:
            thumbnail_directory.mkdir(parents=True, exist_ok=True)
            write_output(
                thumbnail_directory / f"view-{view.view_id}.jpg", bytes(view.thumbnail.data), "thumbnail"
            )


@click.command("remove-view")
@click.argument("name")
@click.argument("view_id")
@client_options
def remove_view(name: str, view_id: str, connect: Connect) -> None:
    """Remove one view of a running node's object.

    `oiparts views` lists the ids, and `oiparts restore` undoes the removal.
    """
    with connect() as client:
        click.echo(client.remove_view(name, view_id))
