"""Opens the server's socket, and runs the API on it until a signal stops it."""

import asyncio
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from types import FrameType
from typing import Any

import uvicorn

from moralpath.errors import MoralpathError
from moralpath.serve.app import Api, is_loopback
from moralpath.serve.limits import ApiError
from moralpath.serve.service import Service


def listen(host: str, port: int) -> socket.socket:
    """Opens the listening socket. Do so before loading the model, so that a port in use shows at once."""
    if not host:  # It may come from an unset shell variable, and would mean every interface.
        raise MoralpathError("--host is empty.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        raise MoralpathError(f"Cannot listen on {host}, port {port}: {error}.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or TCP would buffer streamed tokens.
    return listener


class Server(uvicorn.Server):
    """Serves at `url`. Ctrl-C ends the open answers at once, and SIGTERM gives them 30 seconds to finish."""

    def __init__(
        self,
        service: Service,
        listener: socket.socket,
        api_key: str | None = None,
        origins: Sequence[str] = (),
    ) -> None:
        host, port, *_ = listener.getsockname()
        app = Api(service, api_key, local_only=not api_key and is_loopback(host), origins=origins).app
        config = uvicorn.Config(app, log_level="warning", lifespan="off", timeout_graceful_shutdown=30)
        super().__init__(config)
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self._generator = service.generator
        self._listener = listener
        self._upload_seconds = service.limits.upload_seconds
        self._idle_since: dict[Any, float] = {}

    def run_until_stopped(self) -> None:
        """Serves until a signal arrives, or `should_exit` is set."""
        with suppress(KeyboardInterrupt):  # uvicorn raises the signal again, once it has stopped.
            self.run([self._listener])
        if not self.should_exit:
            raise MoralpathError("The model failed and could not start again, so the server has stopped.")

    async def on_tick(self, counter: int) -> bool:
        """Closes connections with no request in progress for `upload_seconds`. Returns whether to stop."""
        now = time.monotonic()
        connections: list[Any] = list(self.server_state.connections)
        idle = [(each, each.cycle) for each in connections if not each.cycle or each.cycle.response_complete]
        self._idle_since = {state: self._idle_since.get(state, now) for state in idle}
        for (connection, _), since in self._idle_since.items():
            if now - since > self._upload_seconds:
                connection.transport.close()
        return await super().on_tick(counter) or not self._generator.running

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Handles a signal for uvicorn."""
        super().handle_exit(sig, frame)
        if sig == signal.SIGINT:
            stopping = ApiError("The server is stopping.", 503)
            asyncio.get_running_loop().call_soon_threadsafe(self._generator.end_all, stopping)
