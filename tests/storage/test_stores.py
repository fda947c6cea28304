"""What a folder and a bucket must both do, and then what only a bucket has."""

import io
from contextlib import suppress
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from boto3.s3.transfer import TransferConfig
from django.utils import timezone

from barnraise.protocol.hashing import blob_of
from barnraise_web.devices import tasks
from barnraise_web.infra.blobs import DamagedBlobError, StorageAwayError, Store, all_entries
from barnraise_web.infra.storage import bucket, copies, storage

RUN, INNER, OTHER = Store("run-1"), Store("run-1/audit-1"), Store("run-10")
ABSENT = "0" * 64


@pytest.mark.contract
@pytest.mark.parametrize("content", [b"", bytes(range(256)) * 5_000], ids=["empty", "large"])
def test_a_blob_comes_back_in_every_way_in_any_process(content, elsewhere):
    blob = RUN.put([content[:7], content[7:]])
    assert blob == blob_of(content) == RUN.put([content])
    elsewhere()
    start = len(content) // 10

    async def streamed():
        return b"".join([chunk async for chunk in RUN.stream(blob.hash, start)])

    assert async_to_sync(streamed)() == content[start:]
    with RUN.open(blob.hash) as body:
        assert body.read(5) == content[:5]
    assert (RUN.local([blob.hash]) / blob.hash).read_bytes() == RUN.read(blob.hash) == content
    assert (RUN.has(blob.hash), OTHER.has(blob.hash)) == (True, False)


@pytest.mark.contract
def test_what_is_not_there_is_not_found():
    for attempt in (
        lambda: RUN.read(ABSENT),
        lambda: RUN.local([ABSENT]),
        lambda: RUN.open(ABSENT).__enter__(),
        lambda: OTHER.adopt(RUN, ABSENT),
        lambda: storage().draft_file("run-1/draft").__enter__(),
    ):
        with pytest.raises(FileNotFoundError):
            attempt()
    RUN.delete(ABSENT)
    RUN.clear()
    assert not list(all_entries())


@pytest.mark.contract
def test_stores_are_listed_and_cleared_with_their_inner_ones_and_no_others():
    first, second = RUN.put([b"first"]).hash, INNER.put([b"second"]).hash
    OTHER.adopt(RUN, first)
    storage().write_draft("run-1/upload-1", 0, io.BytesIO(b"no blob yet"))
    listed = {(entry.store, entry.hash, entry.size) for entry in RUN.entries()}
    assert listed == {("run-1", first, 5), ("run-1/audit-1", second, 6)}
    ages = [abs(timezone.now() - entry.stored_at) for entry in all_entries()]
    assert len(ages) == 3
    assert max(ages) < timedelta(hours=1)

    RUN.read(first)
    RUN.delete(first)
    with pytest.raises(FileNotFoundError):
        RUN.read(first)
    RUN.clear()
    assert (RUN.is_empty(), OTHER.is_empty(), OTHER.read(first)) == (True, False, b"first")


@pytest.mark.contract
def test_a_draft_takes_pieces_that_repeat_and_overlap(elsewhere):
    whole, sizes = b"0123456789", []
    for start, end in ((0, 4), (0, 2), (2, 7), (0, 4), (7, 10)):
        storage().write_draft("d/raft", start, io.BytesIO(whole[start:end]))
        elsewhere()
        sizes.append(storage().draft_size("d/raft"))
    assert sizes == [4, 4, 7, 7, 10]
    assert storage().draft_head("d/raft", 6) == whole[:6]
    with storage().draft_file("d/raft") as path:
        assert path.read_bytes() == whole
    storage().delete_draft("d/raft")
    assert storage().draft_size("d/raft") == 0


@pytest.mark.production
def test_a_large_blob_is_stored_and_adopted_in_parts(monkeypatch):
    least = 5 * 1024 * 1024
    monkeypatch.setattr(bucket, "_PART_BYTES", least)
    monkeypatch.setattr(bucket, "_PARTS", TransferConfig(least, 2, least))
    blob = RUN.put([bytes(least), b"more"])
    OTHER.adopt(RUN, blob.hash)
    assert blob_of(OTHER.path(blob.hash)) == blob


@pytest.mark.production
def test_other_bytes_under_a_name_are_storages_fault_and_never_kept(tmp_path):
    (tmp_path / "other").write_bytes(b"other")
    storage().take(RUN.key(ABSENT), tmp_path / "other", keep_copy=False)
    with pytest.raises(DamagedBlobError):
        RUN.path(ABSENT)
    assert not (RUN.folder / ABSENT).exists()


@pytest.mark.production
def test_copies_keep_to_their_limit_except_while_in_use(settings):
    settings.BLOB_CACHE_BYTES = 250
    names = [RUN.put([bytes([n]) * 100]).hash for n in range(4)]
    paths = [RUN.path(name) for name in names[:3]]
    assert all(path.exists() for path in paths)
    copies.release()
    paths.append(RUN.path(names[3]))
    assert [path.exists() for path in paths] == [False, False, True, True]
    assert RUN.read(names[0]) == bytes(100)


@pytest.mark.production
@pytest.mark.parametrize("setting", ["S3_ENDPOINT", "S3_SECRET_KEY"])
def test_a_server_that_is_away_or_refuses_never_seems_empty(setting, settings, nobody_there):
    name = RUN.put([b"there"]).hash
    setattr(settings, setting, nobody_there)
    for attempt in (RUN.has, RUN.path, RUN.delete, lambda _: RUN.put([b""])):
        with pytest.raises(StorageAwayError):
            attempt(name)
    with pytest.raises(StorageAwayError):
        RUN.is_empty()


@pytest.mark.production
def test_a_bucket_with_versions_keeps_nothing_that_was_deleted(settings):
    def held():
        found = s3.list_object_versions(Bucket=name, Prefix=settings.S3_PREFIX)
        entries = found.get("Versions", []) + found.get("DeleteMarkers", [])
        return sorted(entry["Key"].removeprefix(f"{settings.S3_PREFIX}/") for entry in entries)

    def hide(key):
        where = {"Bucket": name, "Key": f"{settings.S3_PREFIX}/{key}"}
        s3.put_object(**where, Body=b"hidden")
        s3.delete_object(**where)

    s3, name = bucket.client(), "with-versions"
    settings.S3_BUCKET = name
    with suppress(s3.exceptions.BucketAlreadyExists):
        s3.create_bucket(Bucket=name)
    s3.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    kept, gone = RUN.put([b"kept"]), RUN.put([b"gone"])
    OTHER.put([b"cleared"])
    RUN.delete(gone.hash)
    OTHER.clear()
    assert held() == [f"run-1/{kept.hash}"]

    hide("run-1/earlier")
    hide("theirs/file")
    tasks.purge_storage()
    assert held() == [f"run-1/{kept.hash}", "theirs/file", "theirs/file"]
    assert RUN.read(kept.hash) == b"kept"
