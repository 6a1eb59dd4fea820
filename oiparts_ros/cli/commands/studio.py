"""`oiparts studio`: serves the web UI."""

import click

from oiparts_ros.cli.client_options import Connect, client_options


@click.command()
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. 0.0.0.0 accepts remote connections, which need a token.",
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8750, show_default=True, help="0 selects a free port."
)
@click.option(
    "--token",
    envvar="OIPARTS_STUDIO_TOKEN",
    show_envvar=True,
    help="The access token.  [default: none on loopback, otherwise generated]",
)
@client_options
def command(host: str, port: int, token: str | None, connect: Connect) -> None:
    """Serve a web UI to monitor a running node and teach it by clicking."""
    from oiparts_ros.studio.auth import resolve_token
    from oiparts_ros.studio.server import create_listener, list_urls, run_server

    with create_listener(host, port) as listener, connect() as client:
        token = resolve_token(listener.getsockname()[0], token)
        click.echo(f"The studio for {client.target} is open, until Ctrl-C, at")
        for url in list_urls(listener, token):
            click.echo(f"  {url}")
        run_server(client, listener, token)
