"""A thread keeps the device's socket open, so that heartbeats go up and news comes down."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from pydantic import ValidationError
from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.sync.client import ClientConnection, connect

from barnraise.agent.transfers.backoff import Backoff
from barnraise.client import transport
from barnraise.client.addresses import is_loopback
from barnraise.protocol import sockets
from barnraise.protocol.limits import MAX_SOCKET_MESSAGE_BYTES

_CLOSE_SECONDS = 2
_FIRST_SECONDS = 10
"""The first handshake may take this long, and then the agent polls in the socket's place.

Later handshakes wait as long as a request does. At a busy site they stand in line with the polls,
and each one that gets through ends some of the polling.
"""

logger = logging.getLogger(__name__)


class Connection:
    def __init__(
        self, site: transport.Transport, deliver: Callable[[sockets.SiteMessage], None]
    ) -> None:
        self._site, self._deliver = site, deliver
        self._socket: ClientConnection | None = None
        self._closing = threading.Event()
        self._backoff = Backoff()
        self.is_down = False
        """The socket counts as down once it has been tried and has failed."""
        self._thread = threading.Thread(target=self._keep_open, name="socket", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if socket := self._socket:
            with suppress(WebSocketException, OSError):
                socket.close()

    def send(self, message: sockets.DeviceMessage) -> None:
        """Send a message, from any thread. The message is lost if the socket is down."""
        if socket := self._socket:
            with suppress(WebSocketException, OSError):
                socket.send(message.model_dump_json())

    def _keep_open(self) -> None:
        while not self._closing.is_set():
            try:
                with connect(
                    self._site.url.replace("http", "ws", 1) + sockets.DEVICE_SOCKET_PATH,
                    additional_headers=self._site.headers,
                    compression=None,
                    max_size=MAX_SOCKET_MESSAGE_BYTES,
                    open_timeout=transport.PATIENCE_SECONDS if self.is_down else _FIRST_SECONDS,
                    close_timeout=_CLOSE_SECONDS,
                    ping_timeout=transport.PATIENCE_SECONDS / 2,
                    ping_interval=transport.PATIENCE_SECONDS / 2,
                    proxy=None if is_loopback(self._site.url) else True,
                ) as self._socket:
                    self._converse(self._socket)
            except (WebSocketException, OSError, ImportError) as error:  # Last: a SOCKS proxy.
                logger.info("The socket is down: %s", error)
                if isinstance(error, ConnectionClosed):
                    self._deliver(sockets.Wake())  # Asking for work finds out why.
            self._socket, self.is_down = None, True
            self._closing.wait(self._backoff.next_seconds())

    def _converse(self, socket: ClientConnection) -> None:
        interval, beat_at = 1.0, time.monotonic()
        while True:
            if time.monotonic() >= beat_at:
                socket.send(sockets.Heartbeat(type="heartbeat").model_dump_json())
                beat_at = time.monotonic() + interval
            # A message that does not validate comes from a newer site, and is skipped.
            with suppress(TimeoutError, ValidationError):
                text = socket.recv(max(beat_at - time.monotonic(), 0))
                message = sockets.FROM_SITE.validate_json(text)
                if isinstance(message, sockets.Welcome):
                    interval, beat_at = message.heartbeat_seconds, time.monotonic()
                    self._backoff.reset()
                    self.is_down = False
                self._deliver(message)
