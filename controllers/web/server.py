"""Serves the application from a thread, so that signals stay with the main one."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread

import uvicorn

from ...framework import ConfigError, HeadraceError
from ..app import App
from . import application
from .guard import is_loopback


@contextmanager
def listening(app: App, host: str, port: int) -> Iterator[str]:
    """Start the service and its API, and give its URL. Port 0 takes any that is free."""
    if not is_loopback(host) and not app.config.headrace.token:
        raise ConfigError(
            f"Serving on {host} would let anyone who reaches it run jobs. Set "
            'token = "${HEADRACE_TOKEN}" under [headrace], or leave out --host.'
        )
    config = uvicorn.Config(
        application(app, host),
        log_config=None,
        access_log=False,
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=2,
    )
    config.load()
    server = uvicorn.Server(config)
    with _bind(host, port) as listener:
        port = listener.getsockname()[1]
        thread = Thread(target=server.run, args=[[listener]], name="http", daemon=True)
        try:
            with app.service:
                thread.start()
                yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        finally:
            server.should_exit = True
            if thread.is_alive():
                thread.join(3)


def _bind(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise HeadraceError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another --host or --port."
        ) from None
    # Or each answer's body would wait 40 ms for the client to acknowledge its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
