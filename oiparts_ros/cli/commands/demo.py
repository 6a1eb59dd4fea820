"""`oiparts demo`: run a node and a simulated camera end to end, without any setup."""

from io import BytesIO
from pathlib import Path

import click

from oiparts_ros.cli.settings_options import settings_options
from oiparts_ros.settings import Settings
from oiparts_ros.utils.output_files import check_outputs, write_output

_FORMATS_BY_SUFFIX = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}


@click.command()
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="out/demo.png",
    show_default=True,
    help="Where to write the image, as .png or .jpg. The animation gets the same name with .webp.",
)
@click.option(
    "--frames",
    "frame_count",
    type=click.IntRange(2),
    default=120,
    show_default=True,
    help="Frames of the moving camera; its path repeats after 120.",
)
@click.option(
    "--rate",
    "rate_hz",
    type=click.IntRange(1, 30),
    default=30,
    show_default=True,
    help="Frames to publish a second. Under 30, the stamps run in slow motion too; for a slow machine.",
)
@settings_options
def demo(out: Path, frame_count: int, rate_hz: int, settings: Settings) -> None:
    """Start a node, teach it a motorcycle's parts, and track them under a simulated moving camera.

    The exemplar is one photograph of a stereo pair. The camera's frames are rendered from the other
    photograph and its measured depth, with a drawn ball that passes in front. The node is real.
    """
    if (image_format := _FORMATS_BY_SUFFIX.get(out.suffix.lower())) is None:
        raise click.BadParameter("the extension must be .png or .jpg", param_hint="--out")
    animation_path = out.with_suffix(".webp")
    check_outputs([(out, "demo image"), (animation_path, "demo image")])

    from oiparts_ros.tools.animation import encode_animation
    from oiparts_ros.tools.demo import run_demo
    from oiparts_ros.tools.poster import draw_poster

    out.parent.mkdir(parents=True, exist_ok=True)
    result = run_demo(settings, frame_count, rate_hz, click.echo)
    click.echo(
        f"\n{result.rate_hz:.1f} frames a second; {1000 * result.latency_s:.0f} ms from image to labels\n"
        f"Track ids while the camera moved: {', '.join(map(str, result.track_ids)) or 'none'}\n"
    )
    click.echo(f"{'part':<12} {'confidence':>10}   {'position (m)':<20} size (m)")
    for part in result.parts:
        position, size = part.pose.position, part.size
        geometry = (
            f"{position.x:5.2f} {position.y:5.2f} {position.z:5.2f}    "
            f"{size.x:.2f} x {size.y:.2f} x {size.z:.2f}"
        )
        click.echo(f"{part.name:<12} {part.confidence:>10.2f}   {geometry if part.has_pose else 'no depth'}")
    draw_poster(result).save(buffer := BytesIO(), image_format)
    write_output(out, buffer.getvalue(), "demo image")
    write_output(animation_path, encode_animation(result.overlays, rate_hz), "demo image")
    click.echo(f"\nWrote {out} and {animation_path}")
