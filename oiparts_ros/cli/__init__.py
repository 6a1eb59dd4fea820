"""The `oiparts` command. Its subcommands are the click commands that the modules of `commands` define.

`--help` imports all those modules, so they import torch, ROS and other slow libraries only inside functions.
"""

import importlib
import os
import pkgutil
import signal
from typing import Any

import click

from oiparts_ros.cli import commands
from oiparts_ros.errors import OIPartsError


class _CommandGroup(click.Group):
    """Imports subcommands lazily, and reports the package's errors without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(name for module_name in _list_modules() for name in _load_commands(module_name))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # The module named after the command goes first, so that most commands import no other module.
        for module_name in sorted(_list_modules(), key=lambda name: name != cmd_name):
            if command := _load_commands(module_name).get(cmd_name):
                return command
        return None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Handle SIGTERM like Ctrl-C, so that child processes and temporary files are cleaned up.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        # PyTorch's idle threads would spin for milliseconds on the cores that OpenVINO needs next.
        if "OMP_WAIT_POLICY" not in os.environ:
            os.environ.setdefault("GOMP_SPINCOUNT", "10000")
        return super().__call__(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits silently on this error
        except (OIPartsError, OSError) as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="oiparts-ros")
def main() -> None:
    """Teach parts from one labeled image, and find them on other objects."""


def _list_modules() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(commands.__path__)]


def _load_commands(module_name: str) -> dict[str, click.Command]:
    """The module's click commands by name. One that is named `command` takes the name of the module."""
    module = importlib.import_module(f"{commands.__name__}.{module_name}")
    return {
        module_name if value.name == "command" else str(value.name): value
        for value in vars(module).values()
        if isinstance(value, click.Command)
    }
