"""Envelopes between stages within one process."""

from collections import defaultdict
from contextlib import suppress
from queue import Empty, SimpleQueue

from barnraise.pipeline.post import Arrival, Down


class KilledError(Exception):
    pass


class Office:
    def __init__(self):
        self._inboxes, self._watchers = defaultdict(SimpleQueue), defaultdict(list)
        self.dead = set()
        self.envelopes_left = {}
        """A device that has sent so many more is killed."""

    def post_for(self, device):
        self._inboxes[device], self._watchers[device] = SimpleQueue(), []
        return _Post(self, device)

    def kill(self, device):
        self.dead.add(device)
        for watcher, topic in self._watchers[device]:
            self._inboxes[watcher].put(Down(device, topic))


class _Post:
    def __init__(self, office, me):
        self._office, self._me = office, me

    def send(self, peer, content):
        office = self._office
        if self._me in office.envelopes_left:
            office.envelopes_left[self._me] -= 1
            if office.envelopes_left[self._me] < 0:
                office.kill(self._me)
                raise KilledError
        if self._me not in office.dead:
            office._inboxes[peer].put(Arrival(self._me, content))

    def watch(self, peer, topic):
        self._office._watchers[peer].append((self._me, topic))
        if peer in self._office.dead:
            self._office._inboxes[self._me].put(Down(peer, topic))

    def receive(self, seconds):
        with suppress(Empty):
            return self._office._inboxes[self._me].get(timeout=min(seconds, 0.02))

    def close(self):
        pass
