"""Devices with nothing to train replay what is unaudited, and the model says how much that is."""

import json

import pytest

from barnraise.coordination.audits import Cause, Draw
from barnraise.protocol import work
from barnraise_web.audits.models import Verdict
from barnraise_web.credit.selectors import credit_of
from barnraise_web.runs.selectors.lineage import Lineage
from tests.accounts.browsers import Browser
from tests.factories import (
    HARDWARE,
    Volunteer,
    api_client,
    api_token,
    content_of,
    make_run,
    take_leases,
    work_off,
)
from tests.trust.cast import Cheat, check_ledger, finish, honest_devices, play


@pytest.fixture
def author():
    return Volunteer()


@pytest.fixture
def finished(project, chance, author):
    """Of four leases, of which a closing audit has replayed one."""
    run = make_run(project, steps=8, method={"lease_steps": 2})
    chance(0.0)
    finish(run, [author])
    assert run.state == "finished"
    return run


def texts_of(run):
    return api_client().get(f"/api/v1/runs/{run.pk}/model/").json()["texts"]


def replayed_share(run):
    texts = texts_of(run)
    share = json.loads(texts["manifest.json"])["replayed"]
    assert f"Audits have replayed {share:.0%} of that work" in texts["README.md"]
    return share


def audit_all(device):
    count = 0
    while isinstance(device.ask(), work.Inspection):
        work_off()
        count += 1
    return count


def take_inspection(device):
    """Without doing it."""
    request = work.WorkRequest(hardware=HARDWARE, replica=device.state).model_dump()
    return device.api.post("/api/v1/work/", request, "application/json").json()


def test_a_hub_commit_keeps_its_manifest_while_more_is_replayed(db, finished, client):
    def at(revision):
        answer = client.get(f"/{finished.project.path}/resolve/{revision}/manifest.json")
        return answer["X-Repo-Commit"], json.loads(content_of(answer))["replayed"]

    earlier, share = at("main")
    audit_all(Volunteer())
    later, whole = at("main")
    assert (share, whole, at(earlier), at(later)) == (0.25, 1, (earlier, 0.25), (later, 1))


def test_an_idle_device_replays_all_that_is_left_and_is_paid(db, finished, client):
    assert replayed_share(finished) == 0.25
    assert audit_all(idle := Volunteer()) == 3
    assert replayed_share(finished) == 1
    assert "Idle device" in client.get(f"/runs/{finished.pk}/trust/").text
    assert credit_of(idle.owner.pk) > 0
    assert audit_all(Volunteer()) == 0
    check_ledger()


def test_only_those_audit_who_could_be_drawn_and_are_willing(db, finished, author):
    for device in (author, Volunteer(author.owner), Volunteer(Browser().contribute().owner)):
        assert isinstance(device.ask(), work.Wait)
    for allowance in ({"refused": [finished.pk]}, {"memory_bytes": 1}, {"run": finished.pk}):
        assert isinstance(Volunteer().ask(allowance=allowance), work.Wait)
    finished.access = "private"
    finished.save()
    assert isinstance(Volunteer().ask(), work.Wait)


def test_training_comes_first(db, finished):
    other = make_run(finished.project)
    assert Volunteer().ask().run.id == other.pk


def test_one_that_drops_an_audit_cannot_draw_again_and_the_next_gets_it(db, finished):
    assert take_inspection(picky := Volunteer())["type"] == "errand"
    assert isinstance(picky.ask(failed_run=finished.pk), work.Wait)
    assert audit_all(Volunteer()) == 3


def test_neither_a_runs_end_nor_its_deletion_waits_for_them(project, chance):
    run = make_run(project, steps=8, method={"lease_steps": 2, "updates": 1})
    chance(0.0)
    author, spare = honest_devices(2)
    play(run, 2, [author])
    [(_, lease)] = take_leases([author])
    assert spare.ask().route
    assert isinstance(spare.ask(), work.Inspection), "the round has no room for it"
    work_off()
    assert take_inspection(spare)["type"] == "errand"
    author.hand_in(lease)
    work_off()
    finish(run, [author])
    assert run.state == "finished"
    assert api_client(api_token(project.owner)).delete(f"/api/v1/runs/{run.pk}/").status_code < 300


def test_false_work_that_they_find_opens_a_finished_run_again(project, chance, monkeypatch):
    monkeypatch.setattr("barnraise.coordination.audits.draw_last_audit", lambda *_: None)
    run, cheat = make_run(project, steps=4, method={"lease_steps": 2}), Cheat()
    chance(0.0)
    finish(run, [cheat])
    assert (run.state, replayed_share(run)) == ("finished", 0)
    assert isinstance(Volunteer().ask(), work.Inspection)
    work_off()
    run.refresh_from_db()
    assert (Verdict.objects.get().device, credit_of(cheat.owner.pk)) == (cheat.device, 0)
    assert (run.state, len(Lineage(run).removed)) == ("running", 2)
    check_ledger()


def test_one_whose_audit_a_closing_one_replaces_is_given_others(project, chance, monkeypatch):
    run = make_run(project, steps=6, method={"lease_steps": 2, "updates": 1})
    chance(0.0)
    author, spare = honest_devices(2)
    play(run, 1, [author])
    [(_, lease)] = take_leases([author])
    assert spare.ask().route
    assert take_inspection(spare)["type"] == "errand", "of the first of three leases"
    first = Draw(Cause.CLOSING, leases_back=2)
    monkeypatch.setattr("barnraise.coordination.audits.draw_last_audit", lambda *_: first)
    author.hand_in(lease)
    work_off()
    finish(run, [author])
    assert [(a.cause, a.finding) for a in run.audits.all()] == [("idle", ""), ("closing", "sound")]
    assert audit_all(spare) == 2


def test_a_heal_does_not_wait_for_them(project, chance, monkeypatch):
    monkeypatch.setattr("barnraise.coordination.audits.draw_last_audit", lambda *_: None)
    run, flaky = make_run(project, steps=4, method={"lease_steps": 2}), Cheat()
    flaky.alter = lambda name, tensor: -tensor if "down_proj" in name else tensor
    chance(0.0)
    finish(run, [flaky])
    assert take_inspection(Volunteer())["type"] == "errand"
    assert isinstance(Volunteer().ask(), work.Inspection)
    work_off()
    run.refresh_from_db()
    assert not Verdict.objects.get().bans
    assert (run.state, len(Lineage(run).removed)) == ("running", 2)


def test_a_cheats_work_that_stays_in_the_weights_counts_and_is_replayed_too(project, chance):
    run, cheat = make_run(project, steps=20, method={"lease_steps": 2}), Cheat()
    cheat.alter = None
    chance(0.0)
    play(run, 7, [cheat])
    del cheat.alter
    chance(1.0)
    play(run, 1, [cheat])
    finish(run, [Volunteer()])
    assert (run.state, credit_of(cheat.owner.pk)) == ("finished", 0)
    assert replayed_share(run) < 1
    assert audit_all(Volunteer()) > 0
    assert replayed_share(run) == 1
    assert not run.audits.filter(cause="idle", update__in=Lineage(run).removed).exists()
    check_ledger()
