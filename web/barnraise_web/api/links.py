"""This module signs links to an assignment's blobs, so that its device need not ask for each."""

from barnraise.protocol import work
from barnraise.protocol.messages import Blob
from barnraise.protocol.peers import LEAST_SHARED_BYTES
from barnraise_web.accounts.models import Device
from barnraise_web.ops.retention.traffic import Meter
from barnraise_web.runs.models import Run

_MOST_BYTES_BEFORE = 50_000_000
"""A blob that comes after this many bytes gets no link, which could expire before its turn."""
_METER = Meter()


def with_links(answer: work.Answer, request: work.WorkRequest, device: Device) -> work.Answer:
    """Return the answer with links to what the device is about to download, counted as traffic.

    Now and then this writes the count to the database. A guest gets no links, since each of its
    downloads is held to the visitors' share.
    """
    if not isinstance(answer, work.Assignment) or request.cached is None or device.owner.guest:
        return answer
    store, cached = Run(pk=answer.run.id).store, tuple(request.cached)
    links, linked_bytes, bytes_before = {}, 0, 0
    for blob in _in_order_of_need(answer):
        if blob.hash.startswith(cached) or bytes_before > _MOST_BYTES_BEFORE:
            continue
        bytes_before += blob.size
        from_peers = answer.peers and blob.size >= LEAST_SHARED_BYTES
        if not from_peers and (url := store.signed_url(blob.hash)):
            links[blob.hash] = url
            linked_bytes += blob.size
    if linked_bytes and _METER.add(store.name, linked_bytes):
        _METER.write()
    return answer.model_copy(update={"links": links})


def _in_order_of_need(assignment: work.Assignment) -> list[Blob]:
    blobs = [*assignment.run.blobs, *(hop.blob for hop in assignment.route)]
    if lease := assignment.lease:
        blobs += [*lease.shards, *(lease.next_head_start.shards if lease.next_head_start else ())]
    return list(dict.fromkeys(blobs))
