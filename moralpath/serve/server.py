"""Listen, serve, and stop."""

import asyncio
import signal
import socket
from contextlib import suppress
from types import FrameType

import uvicorn

from moralpath.errors import MoralpathError
from moralpath.serve.app import build_app, is_loopback
from moralpath.serve.limits import Refusal
from moralpath.serve.service import Service

_GRACE_SECONDS = 30


def listen(host: str, port: int) -> socket.socket:
    """Before the model is loaded, so that a port in use shows at once."""
    if not host:  # As from an unset shell variable. It would mean every interface.
        raise MoralpathError("--host is empty.")
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError, TypeError) as error:
        raise MoralpathError(f"Cannot listen on {host}, port {port}: {error}.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each token would wait for the next.
    return listener


def address_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    """Ctrl-C ends the open answers at once. After SIGTERM they get time to finish."""

    def __init__(self, service: Service, listener: socket.socket, api_key: str | None = None) -> None:
        app = build_app(service, api_key, local_only=not api_key and is_loopback(listener.getsockname()[0]))
        super().__init__(
            uvicorn.Config(app, log_level="warning", lifespan="off", timeout_graceful_shutdown=_GRACE_SECONDS)
        )
        self._service, self._listener = service, listener

    def run_until_stopped(self) -> None:
        with suppress(KeyboardInterrupt):  # uvicorn raises the signal again, once it has stopped.
            self.run([self._listener])

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        super().handle_exit(sig, frame)
        if sig == signal.SIGINT:
            stopping = Refusal("The server is stopping.", 503)
            asyncio.get_running_loop().call_soon_threadsafe(self._service.batcher.end_all, stopping)
