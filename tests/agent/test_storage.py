import hashlib
import os
import uuid

from barnraise.agent.cache import Cache
from barnraise.agent.outbox import Outbox, Parcel
from barnraise.protocol.messages import Blob
from barnraise.protocol.work import Report

BLOB = Blob(hash=hashlib.sha256(b"rows").hexdigest(), size=4)


class Site:
    downloads = 0

    def download(self, run, blob, target):
        self.downloads += 1
        target.write_bytes(b"rows")


def test_a_blob_is_downloaded_once_and_again_if_it_rots(tmp_path):
    cache = Cache(tmp_path, site := Site())
    cache.fetch(1, BLOB)
    cache.fetch(1, BLOB)
    assert site.downloads == 1
    (tmp_path / BLOB.hash).write_bytes(b"rots")
    cache.fetch(1, BLOB)
    assert (site.downloads, (tmp_path / BLOB.hash).read_bytes()) == (2, b"rows")


def test_trimming_keeps_what_was_used_last(tmp_path):
    cache = Cache(tmp_path / "cache", Site())
    for age, name in enumerate("abc"):
        (cache.folder / name).write_bytes(bytes(10))
        os.utime(cache.folder / name, (100 - age, 100 - age))
    cache.trim(25)
    assert {path.name for path in cache.folder.iterdir()} == {"a", "b"}


def test_only_a_sealed_update_waits_and_it_outlasts_a_restart(tmp_path):
    outbox = Outbox(tmp_path)
    outbox.update.write_bytes(b"half")
    assert outbox.waiting() is None
    parcel = Parcel(lease=uuid.uuid4(), report=Report(start=BLOB.hash, steps=1, loss=1, seconds=1))
    outbox.seal(parcel)
    assert Outbox(tmp_path).waiting() == parcel
    outbox.clear()
    assert outbox.waiting() is None
