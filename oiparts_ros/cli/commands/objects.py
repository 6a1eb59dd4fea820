"""`oiparts list`, `forget`, `rename`, `restore`, `export` and `import`: manage a running node's objects."""

import json
from contextlib import suppress
from pathlib import Path

import click

from oiparts_ros.cli.client_options import Connect, add_option, client_options, replace_option
from oiparts_ros.errors import InputError
from oiparts_ros.limits import MAX_OBJECT_BYTES
from oiparts_ros.utils.files import atomic_write


@click.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print each object as a line of JSON.")
@client_options
def list_objects(as_json: bool, connect: Connect) -> None:
    """List a running node's objects, with their parts' ids.

    An object that the node's active_objects leaves out is marked as inactive. The names that `oiparts
    restore` accepts follow on standard error.
    """
    with connect() as client:
        response = client.call("list_objects")
    if not response.objects:
        click.echo("Nothing is taught yet; see `oiparts teach --help`.", err=True)
    for taught in response.objects:
        part_ids = dict(zip(taught.parts, taught.ids, strict=True))
        if as_json:
            fields = {"name": taught.name, "views": taught.views, "parts": part_ids}
            click.echo(json.dumps(fields | {"is_active": taught.is_active}))
        else:
            parts = ", ".join(f"{part} (id {part_id})" for part, part_id in part_ids.items())
            state = "" if taught.is_active else ", inactive"
            click.echo(f"{taught.name}, {taught.views} view{'s' * (taught.views != 1)}{state}: {parts}")
    if response.restorable:
        click.echo(f"Restorable with `oiparts restore`: {', '.join(response.restorable)}", err=True)


@click.command("forget")
@click.argument("name")
@client_options
def forget_object(name: str, connect: Connect) -> None:
    """Remove an object from a running node. `oiparts restore` undoes it."""
    with connect() as client:
        click.echo(client.forget(name))


@click.command("rename")
@click.argument("name")
@click.argument("new_name")
@click.option("--part", help="Rename this part of the object NAME instead.")
@client_options
def rename_object(name: str, new_name: str, part: str | None, connect: Connect) -> None:
    """Rename a running node's object, or one of its parts. The ids stay.

    \b
    oiparts rename mug cup
    oiparts rename cup grip --part handle
    """
    with connect() as client:
        click.echo(client.rename(name, new_name, part=part))


@click.command("restore")
@click.argument("name")
@client_options
def restore_object(name: str, connect: Connect) -> None:
    """Undo an object's last forget, replace or view removal."""
    with connect() as client:
        click.echo(client.restore(name))


@click.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--name", default="", help="The object's name.  [default: the one in the file]")
@add_option
@replace_option
@client_options
def import_object(file: Path, name: str, add: bool, replace: bool, connect: Connect) -> None:
    """Teach a running node an object from `oiparts export`."""
    if file.stat().st_size > MAX_OBJECT_BYTES:
        raise InputError(f"{file} is over the limit of {MAX_OBJECT_BYTES >> 20} MiB; use smaller images")
    with connect() as client:
        click.echo(client.import_object(file.read_bytes(), name, add=add, replace=replace))


@click.command("export")
@click.argument("name")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="[default: NAME.oiparts]")
@click.option("--force", is_flag=True, help="Replace an earlier export.")
@client_options
def export_object(name: str, out: Path | None, force: bool, connect: Connect) -> None:
    """Save a running node's object as a file, for `oiparts import`."""
    from oiparts_ros.library.names import to_topic_token
    from oiparts_ros.library.object_file import SUFFIX

    out = out or Path(to_topic_token(name) + SUFFIX)
    if out.exists(follow_symlinks=False):
        if not _is_replaceable(out):
            raise InputError(f"{out} exists and is not an earlier export; move it, or choose another --out")
        if not force:
            raise InputError(f"{out} exists; choose another --out, or give --force")
    if not out.parent.is_dir():
        raise InputError(f"the directory {out.parent} does not exist; create it, or choose another --out")
    with connect() as client, atomic_write(out) as file:
        file.write(client.export_object(name))
    click.echo(f"wrote {out}")


def _is_replaceable(path: Path) -> bool:
    """Whether `path` is an object file, or an empty file as created by mktemp."""
    from oiparts_ros.library.object_file import read_ids

    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file, suppress(InputError):
        return path.stat().st_size == 0 or bool(read_ids(file))
    return False
