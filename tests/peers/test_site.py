"""Whom the site introduces, and what it lets be shared."""

import base64
import hmac
import uuid

import pytest

from barnraise.protocol.peers import Signal
from barnraise_web.devices.peers import signalling
from tests.factories import Volunteer, make_run, train_rounds, work_off
from tests.mishaps import damage
from tests.samples import TINY_MODEL

pytestmark = pytest.mark.contract


def seated(run, count, peers="direct"):
    devices = [Volunteer() for _ in range(count)]
    for each in devices:
        each.ask(peers=peers, allowance={"run": run.pk})
    return devices


def sources(device, run, blob_hash):
    route = f"/api/v1/runs/{run.pk}/sources/"
    return device.api.post(route, {"hash": blob_hash}, "application/json")


def test_signals_pass_only_within_a_run_and_bring_credentials(run, settings, monkeypatch):
    settings.TURN_ADDRESS, settings.TURN_SECRET = "turn.test:3478", "secret"
    (ada, bo), (shy,) = seated(run, 2), seated(run, 1, "none")
    (elsewhere,), heard = seated(make_run(run.project), 1), []
    monkeypatch.setattr(signalling.events, "tell", lambda to, news: heard.append((*to, news)))

    def send(sender, to, kind):
        signal = Signal(kind=kind, run=run.pk, peer=to.device.pk, session=uuid.uuid4(), sdp="v=0")
        signalling.relay(sender.device.pk, signal)
        [(group, news)] = heard
        heard.clear()
        return uuid.UUID(group.removeprefix("device.")), news

    hearer, offer = send(ada, bo, "offer")
    assert (hearer, offer.peer, offer.sdp) == (bo.device.pk, ada.device.pk, "v=0")
    [server] = offer.servers
    expected = hmac.digest(b"secret", server.username.encode(), "sha1")
    assert base64.b64decode(server.credential) == expected
    assert send(ada, bo, "call")[1].kind == "ring"
    for sender, to in ((ada, elsewhere), (elsewhere, ada), (ada, shy), (shy, ada), (ada, ada)):
        for kind in ("call", "offer", "answer", "ring"):
            hearer, news = send(sender, to, kind)
            assert (hearer, news.kind, news.servers) == (sender.device.pk, "refusal", [])


def test_the_tracker_names_earlier_askers_and_never_a_secret(project, steady_paces):
    run = make_run(project, model={"config": TINY_MODEL | {"hidden_size": 128}})
    train_rounds(run, 1)
    first, second, third = seated(run, 3)
    assert not first.ask(peers="direct").peers
    (outsider,), (fourth,) = seated(make_run(project), 1), seated(run, 1)
    assert fourth.ask(peers="direct", allowance={"run": run.pk}).peers

    weights = run.versions.first().weights_hash
    assert sources(outsider, run, weights).status_code == 404
    named = [sources(each, run, weights).json() for each in (first, second, third, first)]
    ids = [str(each.device.pk) for each in (first, second)]
    assert [answer["peers"] for answer in named] == [[], ids[:1], ids[::-1], []]
    assert len(named[1]["chunks"]) > 1
    held_out, update = run.shards.filter(held_out=True)[0], run.updates.get()
    for secret in (
        run.training_shards[0].hash,
        held_out.hash,
        update.hash,
        run.head.merge_state_hash,
    ):
        assert not sources(first, run, secret).json()["shareable"]


def test_no_peer_is_checked_against_the_chunks_of_a_damaged_blob(project):
    run = make_run(project, model={"config": TINY_MODEL | {"hidden_size": 128}})
    devices, weights = seated(run, 2), run.head.weights_hash
    damage(run.store, weights)
    assert not any(sources(each, run, weights).json()["chunks"] for each in devices)
    work_off("repair")
    assert sources(devices[1], run, weights).json()["chunks"]
