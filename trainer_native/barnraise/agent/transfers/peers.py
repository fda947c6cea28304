"""This module links the agent to other devices. It loads aiortc only once a run offers peers."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from barnraise.agent.household import Household
from barnraise.client.addresses import is_loopback
from barnraise.client.transport import Transport
from barnraise.protocol.errors import RefusedError, UnreachableError
from barnraise.protocol.messages import Blob
from barnraise.protocol.peers import LEAST_SHARED_BYTES, PeerMode, Seeking, Signal, Sources

if TYPE_CHECKING:
    from barnraise.peers.node import Node

_HASHED_BYTES_PER_SECOND = 20_000_000
NOTICE = (
    "This run's devices link to each other, and can see your IP address. To hide it, use "
    "`barnraise set peers relay`, or `barnraise set peers none`."
)


class Peers:
    def __init__(
        self,
        household: Household,
        site: Transport,
        signal: Callable[[Signal], None],
        check: Callable[[], None],
        note: Callable[[str, bool], None],
    ) -> None:
        """Set up the device's use of peers. `check` raises when a transfer must stop."""
        self._household, self._site, self._signal = household, site, signal
        self.check, self._note = check, note
        self._node: Node | None = None
        self._run: int | None = None
        self._settings = self.mode, self.serves
        self._lock, self._told = threading.Lock(), False

    @property
    def mode(self) -> PeerMode:
        return self._household.settings.now.peers

    @property
    def serves(self) -> bool:
        return self._household.settings.now.serve_models

    @property
    def open_node(self) -> "Node | None":
        return self._node

    def share_in(self, run: int | None) -> None:
        self._run = run

    def node(self) -> "Node":
        with self._lock:
            if (mode := self.mode) == "none":
                raise UnreachableError("Links to other devices have been turned off.")
            if not self._node:
                from barnraise.peers.node import Node

                if mode == "direct" and not self._told:
                    self._told = True
                    self._note(NOTICE, False)
                limits, folder = self._household.traffic, self._household.folders.cache
                on_loopback = is_loopback(self._site.url)
                self._node = Node(self._signal, limits, folder, mode == "relay", on_loopback)
            return self._node

    def hear(self, signal: Signal) -> None:
        if node := self._node:
            node.hear(signal)
        elif signal.kind == "offer":
            self._signal(signal.model_copy(update={"kind": "refusal", "sdp": "", "servers": []}))

    def obey_settings(self) -> bool:
        """Close links that the settings rule out, and return whether the peer settings changed."""
        before, self._settings = self._settings, (self.mode, self.serves)
        if (node := self._node) and self.mode != ("relay" if node.relay_only else "direct"):
            self.close()
        return before != self._settings

    def close(self) -> None:
        with self._lock:
            node, self._node = self._node, None
        if node:
            node.close()

    @contextmanager
    def fetching(self, run: int, blob: Blob) -> Iterator[None]:
        """Fetch what peers have of the blob.

        The caller downloads from the site inside the `with` block, and has only the rest to get.
        """
        if run != self._run or self.mode == "none" or blob.size < LEAST_SHARED_BYTES:
            yield
            return
        node = self.node()
        node.pantry.coming.add(blob.hash)
        try:
            deadline = time.monotonic() + blob.size / _HASHED_BYTES_PER_SECOND
            while (sources := self.announce(run, blob)).pending and time.monotonic() < deadline:
                self.check()
                time.sleep(1)
            if sources.peers:
                node.fetch(run, blob, sources, self.check)
            yield
        finally:
            node.pantry.coming.discard(blob.hash)

    def announce(self, run: int, blob: Blob) -> Sources:
        """Offer a blob that is here or on its way, and hear who else has it."""
        with suppress(RefusedError):
            node = self.node()
            sources = self._site.post(f"runs/{run}/sources/", Sources, Seeking(hash=blob.hash))
            if sources.shareable:
                node.pantry.offer(run, blob.hash)
            return sources
        return Sources(shareable=False)
