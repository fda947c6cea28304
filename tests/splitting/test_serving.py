"""Served answers through the site: their price, their checks and their refusals."""

import pytest
from django.db.models import Sum
from django.utils import timezone

from barnraise.agent import orders
from barnraise_web.credit import spending
from barnraise_web.credit.models import Score, Wallet
from barnraise_web.deletion.projects import delete_run
from barnraise_web.devices.peers.members import linkable
from barnraise_web.inference.serving import answers, offering, paying
from barnraise_web.inference.serving.models import Answer, Fee, FreeAnswer, Service
from barnraise_web.inference.serving.selectors import hosts_of
from barnraise_web.runs.services import lifecycle, oversight
from tests.e2e.splitting import memory_for_half
from tests.factories import api_client, api_token, make_user, train_rounds, work_off
from tests.splitting.cast import settle_in
from tests.visiting import Visitor


@pytest.fixture
def hosts(run, owner, small, client, settings):
    settings.ANSWERS_CHECKED = 1
    run.preparation.voice_data["stops"] = []  # So young a model would end answers at random.
    run.preparation.save()
    train_rounds(run, 1)
    lifecycle.command(owner, run.pk, "cancel")
    work_off()
    client.force_login(owner)
    client.post(f"/runs/{run.pk}/versions/1/serve/")
    return small(2, memory_for_half(Service.objects.get().load))


def wallets():
    return dict(Wallet.objects.values_list("account", "millicredits"))


def write(hosts, alter=lambda tokens: tokens):
    [(leader, posting)] = [
        (host, answer)
        for host, answer in zip(hosts, settle_in(hosts), strict=True)
        if getattr(answer, "chain", None)
    ]
    leader.reports.clear()
    chain = posting.chain
    leader.station.work(
        orders.Write(chain=chain, cached_expert=leader.cached_experts.get(posting.run.id))
    )
    for progress in leader.reports * 2:  # As if each answer had been lost.
        body = {"first": progress.steps, "tokens": alter(progress.tokens)}
        leader.api.post(f"/api/v1/chains/{chain.id}/", body, "application/json")
    work_off()


@pytest.mark.contract
def test_an_answer_moves_credit_and_makes_none_and_a_false_one_costs_nothing(run, hosts, client):
    settle_in(hosts)
    client.force_login(caller := make_user())
    page, asked = f"/runs/{run.pk}/model/", {"prompt": "The", "temperature": 1, "volunteers": ""}
    assert "can read your prompts" in client.get(page).text
    assert "you can spend 0" in client.post(page, asked).text
    spending.put(10_000, account_id=caller.pk)
    before, scores = wallets(), list(Score.objects.values())

    shown = client.post(page, asked).url
    write(hosts)
    assert len(Answer.objects.get().tokens) == 61
    assert "data-answer" in client.get(shown).text
    after = wallets()
    assert sum(after.values()) == sum(before.values())
    assert len([account for account in after if after[account] > before.get(account, 0)]) == 3
    assert list(Score.objects.values()) == scores
    assert Fee.objects.aggregate(sum=Sum("millicredits")) == {"sum": 0}
    assert "Answers that you asked for" in client.get("/dashboard/spending/").text

    client.post(page, asked | {"temperature": 0})
    write(hosts, lambda tokens: [0 for _ in tokens])
    assert wallets() == after
    assert {host.ask().reason for host in hosts} == {"no run needs help right now"}


def test_a_projects_own_people_get_a_few_answers_for_nothing(run, owner, hosts, monkeypatch):
    monkeypatch.setattr(paying, "FREE_ANSWERS", 1)
    settle_in(hosts)
    before, page = wallets(), Visitor(owner).open(f"/runs/{run.pk}/model/")
    assert "1 free answer left" in page.text
    page.press("Ask volunteers' devices", prompt="The")
    answers.end(Answer.objects.get(), "failure")
    work_off()
    assert "1 free answer left" in page.reload().text

    asked = page.press("Ask volunteers' devices", prompt="The")
    write(hosts)
    assert "data-answer" in asked.reload().text
    assert wallets() == before | {owner.pk: 0}
    assert "volunteers" not in [button.get("name") for button in page.reload().buttons]
    body = {"model": "owner/barn", "prompt": "The"}
    refused = api_client(api_token(owner)).post("/v1/completions", body, "application/json")
    assert (refused.status_code, "its 1 free answers" in refused.text) == (402, True)
    FreeAnswer.objects.update(created_at=timezone.now() - paying.FREE_PERIOD)
    assert page.reload().button("Ask volunteers' devices")


def ask(run, client):
    client.force_login(caller := make_user())
    spending.put(10_000, account_id=caller.pk)
    client.post(f"/runs/{run.pk}/model/", {"prompt": "The", "temperature": 1, "volunteers": ""})
    return caller


@pytest.mark.contract
def test_deleting_a_run_gives_deposits_back(run, owner, hosts, client):
    settle_in(hosts)
    caller = ask(run, client)
    assert wallets()[caller.pk] < 10_000
    delete_run(owner, run.pk)
    assert wallets()[caller.pk] == 10_000


def test_a_leader_that_sends_no_token_has_done_no_work(run, hosts, client):
    settle_in(hosts)
    ask(run, client)
    answer = Answer.objects.get()
    [leader] = [host for host in hosts if str(host.device.pk) == answer.devices[0]]
    body = {"first": len(answer.prompt), "tokens": []}
    said = leader.api.post(f"/api/v1/chains/{answer.chain}/", body, "application/json")
    assert (said.json(), Answer.objects.get().work) == ({"more": True}, {})


@pytest.mark.contract
def test_a_host_that_loses_access_is_out_before_it_asks_again(run, owner, hosts):
    settle_in(hosts)
    run.project.members.create(account=hosts[0].device.owner, role="editor")
    assert len(hosts_of(run)) == linkable(run.pk).filter(placement__run=run).count() == 2
    oversight.set_access(owner, run.pk, "private")
    assert [host.device for host in hosts_of(run)] == [hosts[0].device]
    assert hosts[1].device not in linkable(run.pk)
    run.barred.add(hosts[0].device.owner)
    answers.route(run, Service.objects.get())
    assert not hosts_of(run)


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({}, 503, "no device is free"),
        ({}, 503, "no relay, so a device serves only after `barnraise set peers direct`"),
        ({"top_p": 0, "stop": ["", "."], "seed": None}, 503, "no device is free"),
        ({"model": "owner/other"}, 404, "/v1/models"),
        ({"n": 2}, 400, "n: "),
        ({"logprobs": 3}, 400, "do not support logprobs"),
        ({"prompt": ["a", "b"]}, 400, "prompt"),
    ],
)
def test_refusals_have_the_shape_that_clients_expect(run, owner, body, status, words):
    Service.objects.create(run=run, version=run.head)
    body = {"model": "owner/barn", "prompt": "The"} | body
    response = api_client(api_token(owner)).post("/v1/completions", body, "application/json")
    assert (response.status_code, words in response.json()["error"]["message"]) == (status, True)
    assert api_client().get("/v1/models").status_code == 401
    assert "no such route" in api_client().post("/v1/embeddings").json()["error"]["message"]


def test_devices_of_a_paused_run_serve_its_checkpoint(run, owner, small):
    [host] = small(1, 2**30)
    host.ask()
    assert run.participants.filter(device=host.device).exists()
    lifecycle.command(owner, run.pk, "pause")
    offering.offer(owner, run.head, compressed=True)
    settle_in([host])
    assert [placement.device for placement in hosts_of(run)] == [host.device]
