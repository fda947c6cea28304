"""The agent's own transport, with the site in this process and the real storage server."""

from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest

from barnraise.agent.transfers import uploader
from barnraise.agent.transfers.links import Links
from barnraise.client.transport import Transport
from barnraise.protocol.errors import UnreachableError
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.work import Receipt, WorkRequest
from barnraise_web.api import links
from barnraise_web.devices import staging, tasks
from barnraise_web.infra import jobs
from barnraise_web.infra.blobs import DamagedBlobError, Store
from barnraise_web.infra.models import Job
from barnraise_web.infra.rates import Rate
from barnraise_web.infra.storage import bucket, storage
from barnraise_web.ops.retention.traffic import Meter, sent_this_month
from tests.factories import HARDWARE, Volunteer, content_of

ONCE = {"If-None-Match": "*"}


@pytest.fixture
def device(run):
    return Volunteer()


@pytest.fixture
def site(device):
    """It notes the bytes of blobs that pass the site, its egress, and what storage is asked."""

    def relay(request):
        headers = {key: value for key, value in request.headers.items() if key == "range"}
        path, content = request.url.raw_path.decode(), request.read()
        answer = device.api.generic(request.method, path, content, headers=headers)
        body = content_of(answer) if answer.streaming else answer.content
        site.carried += len(content) + len(body) * answer.streaming
        site.egress += [answer.egress] if hasattr(answer, "egress") else []
        return httpx.Response(
            answer.status_code, headers=dict(answer.headers), stream=httpx.ByteStream(body)
        )

    with closing(Transport("http://localhost", device.token)) as site:
        site._http = httpx.Client(
            base_url=site._http.base_url, headers=site.headers, transport=httpx.MockTransport(relay)
        )
        site.carried, site.egress, site.to_storage = 0, [], []
        site.storage._client().event_hooks = {"request": [site.to_storage.append]}
        yield site


@pytest.fixture(params=["reached", "out of reach"])
def is_direct(request, settings, nobody_there):
    if request.param == "out of reach":
        settings.STORAGE_ORIGIN = nobody_there
    return bool(settings.S3_ENDPOINT) and request.param == "reached"


@pytest.mark.contract
def test_transfers_go_straight_if_they_can_and_else_through_the_site(
    run, device, site, is_direct, tmp_path, monkeypatch
):
    lease = device.take_lease(steps=1)
    update, blob = device.updates[lease.id][0], next(iter(lease.shards))
    (tmp_path / "shard.part").write_bytes(run.store.read(blob.hash)[:100])
    site.download(run.pk, blob, tmp_path / "shard")
    assert blob_of(tmp_path / "shard") == blob
    assert set(site.egress) == {(run.store.name, blob.size - 100)}

    monkeypatch.setattr(uploader, "_FIRST_PIECE_BYTES", len(update) // 3)
    site.storage._failed_at = -1e9
    report = {"start": lease.start.hash, "steps": 1, "loss": 1, "seconds": 1}
    sender = uploader.Uploader(site, None, lambda _: None)
    receipt = sender.send(f"leases/{lease.id}/update/", Receipt, update, **report)
    assert run.store.read(receipt.hash) == update
    assert site.carried == (0 if is_direct else blob.size - 100 + len(update))
    assert not any("Authorization" in request.headers for request in site.to_storage)


@pytest.mark.production
def test_a_signed_address_takes_one_piece_and_only_checked_bytes_reach_the_run(run, device):
    lease = device.take_lease(steps=1)
    update = device.updates[lease.id][0]
    name, other = blob_of(update).hash, bytes(len(update))

    def ask(more=0):
        query = {"hash": name, "offset": 0, "size": len(update) + more, "direct_bytes": 8_000_000}
        return device.api.put("/api/v1/device/staged/", query_params=query).json()

    def put(content, headers=ONCE):
        return httpx.put(url, content=content, headers=headers, trust_env=False).status_code

    assert ask(run.max_update_bytes)["code"] == "too_large"
    url = ask()["direct"]["url"]
    assert [put(update + b"!"), put(update, {}), put(other), put(update)] == [403, 403, 200, 412]
    assert device.hand_in(lease, b"", staged=name).json()["code"] == "not_ready"
    assert not run.store.has(name)

    assert (put(update), ask()) == (200, {"received": len(update), "direct": None})
    assert device.hand_in(lease, b"", staged=name).status_code == 201
    put(other)
    assert run.store.read(name) == update


@pytest.mark.production
def test_a_device_cannot_collect_addresses(device, monkeypatch):
    monkeypatch.setattr(staging, "_DIRECT_STARTS", Rate("direct uploads", 2, 600))
    device.take_lease(steps=1)
    asked = [{"hash": n * 64, "offset": 0, "size": 9, "direct_bytes": 9} for n in "abc"]
    answers = [device.api.put("/api/v1/device/staged/", query_params=q).json() for q in asked]
    assert [bool(answer["direct"]) for answer in answers] == [True, True, False]


@pytest.mark.production
def test_the_bucket_lets_a_tab_upload(settings):
    tasks.let_tabs_reach_storage()
    asked = {"Access-Control-Request-Method": "PUT", "Origin": "http://localhost"}
    asked |= {"Access-Control-Request-Headers": "if-none-match"}
    url = f"{settings.STORAGE_ORIGIN}/{settings.S3_BUCKET}/piece"
    answer = httpx.options(url, headers=asked, trust_env=False)
    assert answer.headers["Access-Control-Max-Age"] == "3600"
    assert "PUT" in answer.headers["Access-Control-Allow-Methods"]


def test_uploads_go_through_the_site_where_storage_refuses_to_write_once(
    settings, server, monkeypatch
):
    settings.S3_ENDPOINT = settings.STORAGE_ORIGIN = server.url
    settings.S3_BUCKET, settings.S3_PREFIX = "b2", ""
    settings.S3_ACCESS_KEY = settings.S3_SECRET_KEY = "key"
    monkeypatch.setattr(bucket, "uuid", SimpleNamespace(uuid4=lambda: SimpleNamespace(hex="1")))
    refusal = b"<Error><Code>NotImplemented</Code></Error>"
    server.answers["/b2/staged/trial/1"] = (501, {"Content-Length": len(refusal)}, refusal)
    assert [storage().url_to_write_draft("staged/a/b", 0, 9) for _ in range(2)] == [None, None]
    assert [headers["If-None-Match"] for _, headers in server.requests] == ["*"]
    assert storage().url_to_get("run-1/a").startswith(server.url)


@pytest.fixture
def signing(monkeypatch):
    """Any storage signs addresses, and the first count is written at once."""
    monkeypatch.setattr(Store, "signed_url", lambda store, name: f"https://store/{store.key(name)}")
    monkeypatch.setattr(links, "_METER", Meter())


def test_an_assignment_has_links_to_what_its_device_lacks_and_they_count(run, device, signing):
    device.ask()
    shard, before = device.ask().lease.data[0].shard, sent_this_month()[run.store.name]
    assert device.ask().links == {}
    everything = [blob.hash[:3] for blob in run.shards.all()]
    assert device.ask(cached=everything).links == {}
    assert sent_this_month()[run.store.name] == before

    cached = [blob.hash for blob in run.shards.exclude(hash=shard.hash)]
    assert list(device.ask(cached=cached).links) == [shard.hash]
    assert sent_this_month()[run.store.name] == before + shard.size


def test_no_link_is_given_that_could_go_unused_or_pass_the_visitors_share(
    run, device, signing, monkeypatch
):
    request = WorkRequest(hardware=HARDWARE, cached=[])
    route = device.ask().route
    answer = device.ask().model_copy(update={"route": route})

    def linked(**changes):
        return set(
            links.with_links(answer.model_copy(update=changes), request, device.device).links
        )

    assert linked() >= {route[0].blob.hash, *(shard.hash for shard in answer.lease.shards)}
    monkeypatch.setattr(links, "_MOST_BYTES_BEFORE", 0)
    assert linked() == {route[0].blob.hash}
    monkeypatch.setattr(links, "LEAST_SHARED_BYTES", 1)
    assert linked(peers=True) == set()
    device.device.owner.guest = True
    assert linked() == set()


@pytest.mark.production
def test_a_link_spares_the_site_a_request_and_one_that_fails_costs_only_time(
    run, device, site, is_direct, tmp_path
):
    answer = device.ask(cached=[])
    blob = answer.route[0].blob
    site.download(run.pk, blob, tmp_path / "weights", link=answer.links[blob.hash])
    assert blob_of(tmp_path / "weights") == blob
    assert site.egress == ([] if is_direct else [(run.store.name, blob.size)])


@pytest.mark.production
def test_damage_behind_a_link_is_found(run, device, site, tmp_path):
    answer = device.ask(cached=[])
    blob = answer.route[0].blob
    (tmp_path / "wrong").write_bytes(bytes(blob.size))
    storage().take(run.store.key(blob.hash), tmp_path / "wrong", keep_copy=False)
    with pytest.raises(UnreachableError, match="damaged"):
        site.download(run.pk, blob, tmp_path / "weights", link=answer.links[blob.hash])
    with pytest.raises(DamagedBlobError):
        site.download(run.pk, blob, tmp_path / "weights")
    assert Job.objects.filter(task=jobs.REPAIR).exists()


def test_a_device_names_what_it_has_and_asks_for_no_links_after_wasting_one(tmp_path):
    own, blob = Links(tmp_path), blob_of(b"")
    for name in ("a" * 64, f"{'b' * 64}.part", "notes"):
        (tmp_path / name).touch()
    own.keep({blob.hash: "link"})
    assert [own.take(blob), own.take(blob), own.cached()] == ["link", None, ["aaa", "bbb"]]
    own.keep({blob.hash: "link"})
    assert own.cached() is own.cached() is None
