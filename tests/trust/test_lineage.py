"""A stop, a taint and a share of the fees follow the weights, through forks and heals."""

import pytest
import torch
from django.test import Client

from barnraise_web.audits.models import Verdict
from barnraise_web.credit import spending
from barnraise_web.credit.models import Wallet
from barnraise_web.runs.models import Run
from tests.factories import Volunteer, api_client, api_token, make_run, make_user, work_off
from tests.splitting.cast import settle_in
from tests.splitting.conftest import small
from tests.splitting.test_serving import write
from tests.trust.cast import Cheat, finish, honest_devices, play
from tests.trust.test_healing import applied, order, run, scientist, taint, weights
from tests.trust.test_oversight import operator

__all__ = ["operator", "run", "scientist", "small"]

REASON = "It trains on stolen text."


def fork_of(scientist, run, number):
    order(scientist, run, f"versions/{number}/fork", name="Fork", tokens=2_000)
    work_off()
    return Run.objects.latest("pk")


def run_given_to(device):
    device.take_lease()
    return device.run.id


def cancel(scientist, *runs):
    for each in runs:
        order(scientist, each, "cancel")
    work_off()


def prompt(run, caller=None):
    """The status, and the reason for a refusal."""
    spending.put(10_000, account_id=(caller := caller or make_user()).pk)
    body = {"model": f"{run.project.path}:{run.pk}", "prompt": "The", "stream": True}
    response = api_client(api_token(caller)).post("/v1/completions", body, "application/json")
    return response.status_code, "" if response.streaming else response.json()["error"]["message"]


def test_a_stop_holds_back_every_fork_until_it_is_lifted(run, scientist, operator):
    play(run, 2, [device := Volunteer()])
    grandchild = fork_of(scientist, child := fork_of(scientist, run, 2), 0)
    cancel(scientist, run, child)
    assert run_given_to(device) == grandchild.pk

    order(operator, run, "stop", text=REASON)
    assert device.ask().idle
    assert not grandchild.leases.filter(state="issued").exists()
    page = Client().get(grandchild.get_absolute_url()).text
    assert f"stopped run {run.pk}, whose weights run {grandchild.pk} builds on: {REASON}" in page
    assert "Fork" not in Client().get("/contribute/").text
    for parent in (run, child):
        refusal = scientist.post(f"/runs/{parent.pk}/versions/0/fork/", {"name": "F", "tokens": 99})
        assert (refusal.status_code, REASON in refusal.text) == (409, True)

    assert f"/runs/{child.pk}/stop/" in operator.get(child.get_absolute_url()).text
    assert f"/runs/{run.pk}/stop/" not in operator.get(run.get_absolute_url()).text
    order(operator, run, "lift")
    assert run_given_to(device) == grandchild.pk


def test_a_stop_on_a_fork_leaves_its_parent_alone(run, scientist, operator):
    order(operator, fork_of(scientist, run, 0), "stop", text=REASON)
    assert run_given_to(Volunteer()) == run.pk


def test_a_finished_model_can_be_stopped_and_then_answers_nowhere(run, scientist, operator, small):
    finish(run, honest_devices(1))
    page, stop = f"/runs/{run.pk}/model/", f'href="/runs/{run.pk}/stop/"'
    order(scientist, run, f"versions/{run.head.number}/serve")
    settle_in(hosts := small(1, 2**30))
    assert prompt(run, caller := make_user()) == (200, "")
    places = (run.get_absolute_url(), page, f"/runs/{run.pk}/trust/")
    assert all(stop in operator.get(place).text for place in places)
    assert not any(stop in scientist.get(place).text for place in places)
    assert Client().get(f"/api/models/{run.project.path}").status_code == 200

    order(operator, run, "stop", text=REASON)
    work_off()
    assert Wallet.objects.get(account=caller).millicredits == 10_000, "its answer was ended"
    assert prompt(run) == (503, "The model cannot answer now: the operator has stopped it.")
    assert hosts[0].ask().idle
    assert all(REASON in Client().get(place).text for place in places)
    assert Client().post(page, {"prompt": "The", "temperature": 0}).status_code == 409
    assert Client().get(f"/api/models/{run.project.path}").status_code == 404

    order(operator, run, "lift")
    settle_in(hosts)
    assert prompt(run) == (200, "")


def test_a_tainted_checkpoint_is_not_served(run, scientist, small):
    play(run, 2, honest_devices(2))
    cancel(scientist, fork := fork_of(scientist, run, 2))
    order(scientist, run, "pause")
    order(scientist, fork, "versions/0/serve")
    settle_in(hosts := small(1, 2**30))
    assert prompt(fork, caller := make_user()) == (200, "")

    order(scientist, run, "heal", accounts=["honest1"])
    assert prompt(fork) == (503, "The model cannot answer now: it is tainted.")
    healed = applied(run)
    assert Wallet.objects.get(account=caller).millicredits == 10_000, "its answer was ended"
    assert hosts[0].ask().idle
    refusal = scientist.post(f"/runs/{run.pk}/versions/2/serve/")
    assert (refusal.status_code, "is tainted" in refusal.text) == (409, True)
    assert "Serve version" not in scientist.get(f"/runs/{run.pk}/model/?version=2").text
    assert "Serve version" in scientist.get(f"/runs/{run.pk}/model/?version={healed.number}").text

    order(scientist, run, f"heals/{run.heals.get().pk}/undo")
    work_off()
    settle_in(hosts)
    assert prompt(fork) == (200, "")


def test_a_served_fork_pays_for_the_work_from_before_it(run, scientist, small, monkeypatch):
    # An answer that ends early costs so little that lots decide who gets it.
    monkeypatch.setattr("barnraise_web.inference.serving.paying.price_of_answer", lambda *_: 600)
    play(run, 2, [before := Volunteer()])
    fork = fork_of(scientist, run, 2)
    cancel(scientist, run)
    play(fork, 1, [after := Volunteer()])
    cancel(scientist, fork)
    order(scientist, fork, "versions/1/serve")
    settle_in(hosts := small(1, 2**30))

    def wallets():
        held = dict(Wallet.objects.values_list("account", "millicredits"))
        return [held.get(each.owner.pk, 0) for each in (before, after)]

    had = wallets()
    assert prompt(fork) == (200, "")
    write(hosts)
    early, late = (now - then for now, then in zip(wallets(), had, strict=True))
    assert early > late


@pytest.mark.parametrize(
    "choices",
    [
        [{"accounts": ["honest1"]}, {"accounts": ["honest1"]}],
        [{"accounts": ["honest0"]}, {"accounts": ["honest1"]}, {"first": 1}],
    ],
)
def test_work_that_was_ordered_out_twice_is_clean_once_it_is_put_back(run, scientist, choices):
    play(run, 2, honest_devices(2))
    for choice in choices:
        order(scientist, run, "heal", **choice)
    applied(run)
    for heal in run.heals.filter(state="applied"):
        assert taint(run, 2)
        order(scientist, run, f"heals/{heal.pk}/undo")
        applied(run)
    assert (taint(run, 2), taint(run, run.head.number)) == ("", "")


def test_a_heal_that_the_run_went_back_past_can_be_done_again_and_undone(run, scientist):
    play(run, 2, honest_devices(2))
    order(scientist, run, "heal", accounts=["honest1"])
    assert "Heal again" not in scientist.get(f"/runs/{run.pk}/trust/").text
    applied(run)
    order(scientist, run, "versions/2/roll-back")
    assert taint(run, applied(run).number)

    assert "Heal again" in scientist.get(f"/runs/{run.pk}/trust/").text
    assert scientist.get(f"/runs/{run.pk}/heal/again/").context["estimate"].updates == 2
    order(scientist, run, "heal/again")
    assert scientist.post(f"/runs/{run.pk}/heal/again/").status_code == 409
    assert not taint(run, applied(run).number)
    order(scientist, run, f"heals/{run.heals.last().pk}/undo")
    assert not taint(run, applied(run).number)


def test_work_that_read_withdrawn_text_is_healed_again_whenever_it_comes_back(run, scientist):
    play(run, 2, honest_devices(2))
    order(scientist, run, "heal", first=1)
    applied(run)
    order(scientist, run, "withdraw", file="prose.txt", lines="1-300")
    applied(run)
    for way_back in (f"heals/{run.heals.first().pk}/undo", "versions/2/roll-back"):
        assert "healed again" in scientist.get(f"/runs/{run.pk}/{way_back}/").text
        back = run.head.number + 1
        order(scientist, run, way_back)
        assert (applied(run).number, taint(run, run.head.number)) == (back + 1, "")
        assert "withdrawn" in taint(run, back)

    order(scientist, run, f"heals/{run.heals.last().pk}/undo")
    assert "withdrawn" in taint(run, applied(run).number), "the project chose so"
    order(scientist, run, "heal/again")
    assert not taint(run, applied(run).number)


@pytest.mark.long
def test_a_reversed_verdict_takes_back_the_heal_that_was_done_again(
    project, scientist, operator, chance
):
    run = make_run(project, steps=80, data={"held_out": 0.01}, method={"lease_steps": 4})
    devices = [*honest_devices(1), Cheat()]
    chance(0.0)
    play(run, 1, devices)
    chance(1.0)
    play(run, 3, devices)
    assert run.heals.get().state == "applied"
    order(scientist, run, "versions/1/roll-back")
    assert (bool(taint(run, 1)), taint(run, applied(run).number)) == (True, "")

    url = Verdict.objects.get().get_absolute_url()
    operator.post(f"{url}decide/", {"text": "It was right after all.", "reverse": ""})
    assert (taint(run, 1), taint(run, applied(run).number)) == ("", "")
    torch.testing.assert_close(weights(run.head), weights(run.versions.get(number=1)))
