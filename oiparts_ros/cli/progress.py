"""A progress bar on standard error, shown only if that is a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.progress import Progress


class ProgressBar:
    def __init__(self, progress: "Progress", total: int | None) -> None:
        self._progress, self._task = progress, progress.add_task("Loading", total=total)
        self.is_visible = not progress.disable

    def show(self, name: str, **counts: Any) -> None:
        """Sets the description to `name`. `counts` are rich's `advance`, or `completed` and `total`."""
        self._progress.update(self._task, description=name, **counts)


@contextmanager
def open_progress_bar(total: int | None = None) -> Iterator[ProgressBar]:
    """Inside the block, use `print`: `click.echo` bypasses rich's redirection and corrupts the bar."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TextColumn

    console = Console(stderr=True)
    with Progress(
        TextColumn("{task.description}", markup=False),
        *Progress.get_default_columns()[1:],
        MofNCompleteColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=Console().is_terminal,
        disable=not console.is_terminal,
    ) as progress:
        yield ProgressBar(progress, total)
