"""An agent's parts in a folder, without its loop."""

from contextlib import ExitStack
from datetime import UTC, datetime

from barnraise.agent.folders import Folders
from barnraise.agent.limits.disk import Disk
from barnraise.agent.limits.traffic import Traffic
from barnraise.agent.transfers.cache import Cache
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.preferences import GB, Preferences
from barnraise.protocol.work import RunBrief
from tests.coordination.builders import plan

RUN = RunBrief(
    id=1, name="", project="", blueprint=plan().blueprint, context=8, method="default", progress=0
)


class Home(ExitStack):
    """It is also the site, unless a cache is given another."""

    def __init__(self, folder, **settings):
        super().__init__()
        self.folders, self.settings = Folders(folder), Preferences(**settings)
        self.now, self.contents, self.downloads = datetime(2030, 1, 31, tzinfo=UTC), {}, 0
        self.traffic = Traffic(self.folders, lambda: self.settings, lambda: self.now)

    def cache(self, unit="cpu", site=None):
        slot = self.folders.slot_here(unit)
        self.enter_context(slot.lock())
        disk = Disk(self.folders, slot, lambda: int(self.settings.disk_gb * GB))
        return Cache(self.folders, site or self, disk, self.traffic, lambda: None)

    def blob(self, content):
        self.contents[blob := blob_of(content)] = content
        return blob

    def download(self, run, blob, target, pacer, link):
        self.downloads += 1
        target.write_bytes(self.contents[blob])
        pacer(blob.size)

    def used_bytes(self):
        return sum(path.stat().st_size for path in self.folders.home.rglob("*") if path.is_file())


def take(cache, *blobs):
    cache.claim(RUN, blobs)
    cache.fetch(RUN, blobs)
