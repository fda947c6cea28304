"""The tracker knows which devices have a blob, and the hashes of the blob's chunks.

All that it knows is in the cache, and may be lost. A device is only ever sent to devices that asked
before it, so no two wait for each other.
"""

import hashlib
from contextlib import suppress
from uuid import UUID

from django.core.cache import cache

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.messages import Blob
from barnraise.protocol.peers import LEAST_SHARED_BYTES, MAX_SOURCES, Sources, chunk_bytes_for
from barnraise_web.accounts.models import Device
from barnraise_web.devices.peers.members import linkable
from barnraise_web.infra import jobs
from barnraise_web.runs.models import Run
from barnraise_web.runs.selectors.access import model_blob, published_blob

_KEPT_SECONDS = 7 * 86_400
_HOLDERS_READ = 32
_KEEPERS = 3
"""This many devices keep a checkpoint, so that a newcomer finds one that is still there."""
_MOST_HASHED_AT_ONCE = 50_000_000


def sources_for(device: Device, run_id: int, blob_hash: str) -> Sources:
    members = set(linkable(run_id).values_list("pk", flat=True))
    if device.pk not in members:
        raise RefusedError(Code.NOT_FOUND, "This device is in no such run, or allows no peers.")
    run = Run.objects.select_related("head").get(pk=run_id)
    # Never a shard: a peer could not tell whether the asker's lease names it.
    if not (blob := published_blob(run, blob_hash) or model_blob(run, blob_hash)):
        return Sources(shareable=False)
    holders = _holders(run_id, blob, _enrol(run_id, blob, device.pk) - 1)
    peers = [peer for peer in holders if peer in members and peer != device.pk][:MAX_SOURCES]
    if not (peers or blob.size > _MOST_HASHED_AT_ONCE):
        return Sources(shareable=True)
    if not (chunks := _chunks_of(run, blob)):
        return Sources(shareable=True, pending=bool(peers))
    size = chunk_bytes_for(blob.size)
    return Sources(shareable=True, peers=peers, chunk_bytes=size, chunks=chunks if peers else [])


def worth_keeping(run: Run) -> Blob | None:
    """Return the newest version's file if it is a checkpoint that few devices have, or None."""
    head = run.newest
    if not head.checkpoint or head.weights_size < LEAST_SHARED_BYTES:
        return None
    return head.weights if cache.get(_key(run.pk, head.weights), 0) < _KEEPERS else None


@jobs.handler("chunks", at_once=1)
def hash_chunks(subject: str) -> None:
    run_id, blob_hash, size = subject.split()
    with suppress(Run.DoesNotExist, FileNotFoundError):
        _hash_chunks(Run.objects.get(pk=run_id), Blob(hash=blob_hash, size=int(size)))


def _chunks_of(run: Run, blob: Blob) -> list[str] | None:
    if blob.size <= chunk_bytes_for(blob.size):
        return [blob.hash]
    if not (chunks := cache.get(f"chunks:{blob.hash}")):
        if blob.size <= _MOST_HASHED_AT_ONCE:
            return _hash_chunks(run, blob)
        jobs.enqueue("chunks", f"{run.pk} {blob.hash} {blob.size}")
    return list(chunks) if chunks else None


def _hash_chunks(run: Run, blob: Blob) -> list[str] | None:
    """Hash the blob's chunks, cache the hashes and return them.

    For a damaged blob, order a repair and return None. Its hashes would make honest peers look like
    liars.
    """
    chunks, size, whole = [], chunk_bytes_for(blob.size), hashlib.sha256()
    with run.store.open(blob.hash) as content:
        for start in range(0, blob.size, size):
            digest, left = hashlib.sha256(), min(size, blob.size - start)
            while left and (part := content.read(left)):
                digest.update(part)
                whole.update(part)
                left -= len(part)
            chunks.append(digest.hexdigest())
    if whole.hexdigest() != blob.hash:
        jobs.order_repair(run.store.name, blob.hash)
        return None
    cache.set(f"chunks:{blob.hash}", chunks, _KEPT_SECONDS)
    return chunks


def _enrol(run_id: int, blob: Blob, device_id: UUID) -> int:
    """Return the device's number, from 1, among those that have asked for the blob.

    A device that asks again keeps its number.
    """
    key = _key(run_id, blob)
    if not (number := cache.get(f"{key}:{device_id}")):
        cache.add(key, 0, _KEPT_SECONDS)
        try:
            number = cache.incr(key)
        except ValueError:  # It expired between the two calls.
            return 1
        cache.set_many({f"{key}:{number}": device_id, f"{key}:{device_id}": number}, _KEPT_SECONDS)
    return int(number)


def _holders(run_id: int, blob: Blob, last: int) -> list[UUID]:
    """Return the ids of the latest devices to ask for the blob, up to the number `last`.

    The newest come first, as they are the likeliest to have it still.
    """
    keys = [f"{_key(run_id, blob)}:{n}" for n in range(last, max(last - _HOLDERS_READ, 0), -1)]
    found = cache.get_many(keys)
    return [found[key] for key in keys if key in found]


def _key(run_id: int, blob: Blob) -> str:
    return f"holders:{run_id}:{blob.hash}"
