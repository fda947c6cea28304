"""Devices' links within one process, with a stand-in for the site's part. Benchmarks use it too."""

import uuid

from barnraise.peers.node import Node
from barnraise.peers.sharing import draft_of
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.peers import Sources, chunk_bytes_for


class Unlimited:
    def __init__(self):
        self.sent_bytes, self.gives, self.seconds_a_piece = 0, True, 0

    def for_sending(self, count):
        self.sent_bytes += count
        return self.seconds_a_piece * (count > 1_000)

    def for_receiving(self, count):
        return 0

    def may_give(self, count):
        return self.gives

    def download_bytes_per_second(self):
        return 0


class Neighbour:
    def __init__(self, street, folder):
        self.id, self.limits, self.folder = uuid.uuid4(), Unlimited(), folder
        folder.mkdir()
        street[self.id], self._street = self, street
        self.node = Node(self._signal, self.limits, folder, relay_only=False, on_loopback=True)

    def close(self):
        self.node.close()

    def has(self, content, run=1, as_if=None):
        name = blob_of(as_if or content).hash
        (self.folder / name).write_bytes(content)
        self.node.pantry.offer(run, name)

    def fetch(self, content, *others, run=1):
        """What they gave of it."""
        blob, size = blob_of(content), chunk_bytes_for(len(content))
        chunks = [blob_of(content[at : at + size]).hash for at in range(0, blob.size, size)]
        peers = [other.id for other in others]
        sources = Sources(shareable=True, peers=peers, chunk_bytes=size, chunks=chunks)
        self.node.fetch(run, blob, sources, lambda: None)
        fetched = (draft := draft_of(self.folder / blob.hash)).read_bytes()
        draft.unlink()
        return fetched

    @property
    def ways(self):
        return {link.way for link in self.node._mesh.links}

    def _signal(self, signal):
        if signal.kind == "call":
            self.node.hear(signal.model_copy(update={"kind": "ring"}))
        else:
            self._street[signal.peer].node.hear(signal.model_copy(update={"peer": self.id}))


async def no_shortcut(host, shortcut):
    """In place of `handshake.try_shortcut`, as behind NATs."""
