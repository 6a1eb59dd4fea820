"""`oiparts soak`: a long-running stress test of the node."""

import click

from oiparts_ros.cli.settings_options import settings_options
from oiparts_ros.settings import Settings


@click.command()
@click.option(
    "--minutes", type=click.FloatRange(0.05), default=30, show_default=True, help="How long to run."
)
@click.option(
    "--stall",
    "stall_timeout_s",
    type=click.FloatRange(0, min_open=True),
    default=5,
    show_default=True,
    help="Seconds without a result that count as a stall.",
)
@settings_options
def soak(minutes: float, stall_timeout_s: float, settings: Settings) -> None:
    """Stress a private node with library changes, camera restarts and malformed frames.

    Fails on a crash, a stall, a result that is inconsistent with label_info, a track id that is reused for
    another object or, in a run of five minutes or more, memory growth.
    """
    from oiparts_ros.tools.soak import run_soak

    statistics = run_soak(settings, 60 * minutes, stall_timeout_s, click.echo)
    early_mb, late_mb = statistics.memory_medians_mb
    click.echo(
        f"\nSent {statistics.frame_count} frames, {statistics.malformed_count} of them malformed, with "
        f"{statistics.library_change_count} library changes and {statistics.camera_start_count} starts of a "
        "second camera.\n"
        f"Checked {statistics.checked_count} results, {statistics.nonempty_count} with parts, "
        f"of {statistics.track_count} tracks, against label_info: "
        f"{statistics.consistency_errors.total()} inconsistent.\n"
        f"The first result took {statistics.first_result_s:.1f} s, and parts returned at most "
        f"{statistics.longest_search_s:.1f} s after a library change.\n"
        f"Stalls: {statistics.stall_count}; the longest gap was {statistics.longest_gap_s:.1f} s. "
        f"The node skipped {statistics.failed_count} frames as malformed.\n"
        f"Memory: {early_mb:.0f} MB in the second quarter, {late_mb:.0f} MB in the last."
    )
    if failures := statistics.list_failures():
        raise click.ClickException("; ".join(failures))
