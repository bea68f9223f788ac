"""Running the API with uvicorn."""

import socket
from pathlib import Path

import uvicorn

from ...circuits.errors import InputError
from ...circuits.progress import log
from ..addresses import is_loopback
from ..embedded import Ledger
from .server import create_app


def serve(
    ledger: Ledger,
    host: str = "127.0.0.1",
    port: int = 8400,
    *,
    tls: tuple[Path, Path] | None = None,
    behind_proxy: bool = False,
    recipes: Path | None = None,
) -> None:
    """Serve until interrupted. `tls` is a certificate's file and its key's."""
    if not (is_loopback(host) or tls or behind_proxy):
        raise InputError(
            "tokens and records would cross the network in the clear; give --tls-cert and "
            "--tls-key, or --behind-proxy if something in front provides TLS"
        )
    if not ledger.tokens.all():
        log.info("There is no token yet, so only the log can be read: see `ledger token create`")
    config = uvicorn.Config(
        create_app(ledger, recipes),
        ssl_certfile=tls and tls[0],
        ssl_keyfile=tls and tls[1],
        access_log=False,  # a client's mistake could put a subject id in a URL
        log_level="warning",
        timeout_graceful_shutdown=30,
    )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family, backlog=config.backlog) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        shown = f"[{host}]" if ":" in host else host
        log.info("Serving at http%s://%s:%d", "s" if tls else "", shown, listener.getsockname()[1])
        uvicorn.Server(config).run([listener])
