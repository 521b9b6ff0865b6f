"""`fetchman2 dashboard`."""

import re
import secrets
import signal
from pathlib import Path

import click
import gevent
from gevent.pywsgi import WSGIServer

from fetchman2.cli.control import scheduler_at
from fetchman2.dashboard.server import Dashboard, is_loopback
from fetchman2.errors import UsageError


@click.command()
@click.option("--redis", metavar="URL", help="The Redis that holds the queue.")
@click.option("--state-dir", metavar="DIR", help="Where SQLite keeps the queue.")
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on.",
)
@click.option("--port", type=click.IntRange(0, 65_535), default=8900, show_default=True)
@click.option(
    "--token-file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Require the token in this file.  [default: a new one]",
)
def dashboard(
    redis: str | None, state_dir: str | None, host: str, port: int, token_file: Path | None
) -> None:  # fmt: skip
    """Serve a live page of all spiders, and Prometheus metrics at /metrics."""
    token = _read_token(token_file) if token_file else secrets.token_urlsafe(24)
    # With a file, there may be a proxy before it, and then anyone comes from loopback.
    open_metrics = is_loopback(host) and not token_file
    app = Dashboard(scheduler_at(redis, state_dir), token, open_metrics=open_metrics)
    app.roster.ids()  # A Redis that cannot be reached is reported now.
    server = WSGIServer((host.strip("[]"), port), app, log=None)
    try:
        server.start()
    except OSError as error:
        raise UsageError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    shown = {"0.0.0.0": "localhost", "::": "localhost", "": "localhost"}.get(host, host.strip("[]"))
    url = f"http://{f'[{shown}]' if ':' in shown else shown}:{server.server_port}/"
    click.echo(f"Showing {app.roster.scheduler.location}. Ctrl-C ends it.", err=True)
    # A browser never sends the part after #, so the token stays out of every log.
    click.echo(url if token_file else f"{url}#token={token}")
    for number in (signal.SIGINT, signal.SIGTERM):
        gevent.signal_handler(number, server.close)
    server.serve_forever(stop_timeout=0)


def _read_token(path: Path) -> str:
    token = path.read_text("utf-8-sig", "replace").strip()
    if not re.fullmatch(r"[!-~]{16,1000}", token):
        raise UsageError(f"{path} must hold one token: 16 or more ASCII characters, with no space.")
    return token
