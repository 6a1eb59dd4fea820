"""A flag for each field of `Settings`, and the node's parameter file as their fallback."""

import functools
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click

from oiparts_ros.cli.parameter_file import Parameters, read_node_parameters
from oiparts_ros.settings import Settings


def settings_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the settings' flags, --params-file and --node, and passes `settings` to `command`."""

    @functools.wraps(command)
    def invoke_with_settings(params_file: Path | None, node: str | None, **arguments: Any) -> None:
        if node and not params_file:
            raise click.UsageError("--node needs --params-file")
        parameters = read_node_parameters(params_file, node) if params_file else {}
        click.get_current_context().meta[__name__] = parameters
        _warn_of_misspellings(parameters)
        flag_values = {
            name: value for name in Settings.model_fields if (value := arguments.pop(name)) is not None
        }
        file_values = {name: value for name, value in parameters.items() if name in Settings.model_fields}
        command(settings=Settings.from_preset(**file_values | flag_values), **arguments)

    options = [_create_option(name) for name in Settings.model_fields]
    options.append(
        click.option(
            "--params-file",
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            help="The node's ROS parameter file; flags override it.",
        )
    )
    options.append(
        click.option("--node", help="The node's name, with its namespace, if --params-file has several.")
    )
    return functools.reduce(
        lambda decorated, option: option(decorated), reversed(options), invoke_with_settings
    )


def get_node_parameters() -> Parameters:
    """The node's parameters from --params-file. Call it inside a command with `settings_options`."""
    parameters: Parameters = click.get_current_context().meta[__name__]
    return parameters


def _warn_of_misspellings(parameters: Parameters) -> None:
    for name in parameters.keys() - Settings.model_fields.keys():
        for setting in get_close_matches(name.lower(), Settings.model_fields, 1, 0.8):
            click.echo(f"Warning: the parameter {name} is not a setting; did you mean {setting}?", err=True)


def _create_option(name: str) -> Callable[[Any], Any]:
    flag, schema = name.replace("_", "-"), Settings.get_schema(name)
    option = functools.partial(click.option, default=None, help=schema["description"])
    match schema:
        case {"type": "boolean"}:
            return option(f"--{flag}/--no-{flag}")
        case {"type": "array"}:
            return option(
                f"--{flag}", type=lambda text: [name.strip() for name in text.split(",")], metavar="A,B"
            )
        case {"enum": choices}:
            return option(f"--{flag}", type=click.Choice(choices))
    return option(f"--{flag}", type={"integer": int, "number": float, "string": str}[schema["type"]])
