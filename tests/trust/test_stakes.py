"""Challenges, and the ledger under everything at once."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from django.db import connection

from barnraise.coordination.verdicts import Distance, Finding
from barnraise.protocol.errors import RefusedError
from barnraise_web.audits.models import Verdict
from barnraise_web.audits.services import closing, verdicts
from barnraise_web.credit import services as credit
from barnraise_web.credit.models import Award
from barnraise_web.credit.selectors import credit_of
from barnraise_web.runs.selectors.lineage import Lineage
from barnraise_web.runs.services.locking import locked
from tests.credit.earning import check_sums
from tests.factories import Volunteer, api_client, api_token, make_user, take_leases, work_off
from tests.trust.cast import Cheat, held_of, honest_devices, play


def challenge(device, update):
    return device.api.post(f"/api/v1/runs/{update.run_id}/leases/{update.lease_id}/challenge/")


@pytest.fixture
def settled(run, chance, settings):
    """An honest device and one that cheated in its last two rounds, with all credit settled."""
    honest, other, cheat = *honest_devices(2), Cheat()
    cheat.alter = None
    chance(0.0)
    play(run, 6, [honest, other, cheat])
    del cheat.alter
    play(run, 2, [honest, other, cheat])
    settings.AUDIT_WINDOW_SECONDS = 0
    work_off()
    return honest, other, cheat


def test_a_false_challenge_loses_its_deposit(run, settled):
    honest, other, _ = settled
    before, update = credit_of(honest.owner.pk), run.updates.filter(lease__device=other.device)[0]
    assert honest.api.get(f"/api/v1/runs/{run.pk}/blobs/{update.hash}/").status_code == 200
    deposit = challenge(honest, update).json()["deposit"]
    assert challenge(honest, update).status_code == 201, "asking again stakes nothing more"
    work_off()
    assert credit_of(honest.owner.pk) == pytest.approx(before - deposit)
    assert "has ruled" in challenge(honest, update).json()["reason"]
    assert "your own" in challenge(other, update).json()["reason"]
    assert "The deposit is" in challenge(Volunteer(), run.updates.last()).json()["reason"]
    assert not Verdict.objects.exists()
    check_sums()


def test_whoever_checks_a_settled_lease_gets_its_shards_until_a_cancel(run, settled, owner):
    checker, route = Volunteer(), f"/api/v1/runs/{run.pk}/"
    lease = f"{route}leases/{run.updates.first().lease_id}/"
    shard = f"{route}blobs/{run.training_shards.get().hash}/"
    assert [checker.api.get(url).status_code for url in (shard, lease, shard)] == [404, 200, 200]
    api_client(api_token(owner)).post(f"{route}cancel/")
    assert [checker.api.get(url).status_code for url in (lease, shard)] == [403, 404]


def test_an_upheld_challenge_earns_a_fifth_of_what_is_forfeited(run, settled):
    honest, _, cheat = settled
    before, had = credit_of(honest.owner.pk), credit_of(cheat.owner.pk)
    challenge(honest, run.updates.filter(lease__device=cheat.device).last())
    work_off()
    lost = had - credit_of(cheat.owner.pk)
    assert lost == pytest.approx(had / 4), "settled credit for honest work stays"
    assert credit_of(honest.owner.pk) == pytest.approx(before + lost / 5, abs=0.001)
    run.refresh_from_db()
    assert len(Lineage(run).removed) == 2

    verdicts.decide(make_user(is_staff=True), Verdict.objects.get(), "No.", reverse=True)
    assert (credit_of(honest.owner.pk), credit_of(cheat.owner.pk)) == (before, had)
    check_sums()


def test_fraud_by_an_account_that_is_banned_already_is_healed_too(run, settled):
    honest, _, cheat = settled
    elsewhere = {"evidence_data": {}, "closed_at": run.created_at, "author": cheat.device}
    audit = run.audits.create(update=run.updates.first(), **elsewhere)
    audit.verdicts.create(account=cheat.owner, device=cheat.device, fraud=True, bans=True)
    challenge(honest, run.updates.filter(lease__device=cheat.device).last())
    work_off()
    assert run.heals.get().state == "applied"


def test_credit_stays_held_while_its_audit_is_open(run, chance, settings):
    devices = honest_devices(2)
    chance(0.0)
    play(run, 1, devices)
    chance(1.0)
    for device, lease in take_leases(devices):
        device.hand_in(lease)
    settings.AUDIT_WINDOW_SECONDS = 0
    work_off("screen")
    assert held_of(devices[0].owner.pk) > 0


class CrashError(Exception):
    pass


@pytest.mark.contract
@pytest.mark.django_db(transaction=True)
def test_the_ledger_sums_to_the_balances_under_verdicts_appeals_and_crashes_at_once(
    run, chance, settings, monkeypatch
):
    devices, operator = honest_devices(3), make_user(is_staff=True)
    chance(1.0)
    play(run, 3, devices)
    audits, enter = list(run.audits.all()), credit._enter
    total = sum(award.millicredits for award in Award.objects.all())

    def crashing(*arguments):
        enter(*arguments)
        if random.random() < 0.2:
            raise CrashError

    def act(seed):
        draw = random.Random(seed)
        for _ in range(25):
            verdict = Verdict.objects.filter(reversed=False).order_by("?").first()
            with suppress(CrashError, RefusedError):
                match draw.randrange(5):
                    case 0 | 1:
                        audit, finding = draw.choice(audits), draw.choice(list(Finding)[2:])
                        with locked(run.pk) as held:
                            verdicts.convict(held, audit, audit.author, finding, Distance(1, 1))
                    case 2 if verdict:
                        verdicts.appeal(verdict.account, verdict, "Not so.")
                    case 3 if verdict:
                        verdicts.decide(operator, verdict, "Decided.", draw.random() < 0.7)
                    case _:
                        credit.settle(Award.objects.filter(update=draw.choice(audits).update))
                        closing.settle_credit()
        connection.close()

    with monkeypatch.context() as patch, ThreadPoolExecutor(6) as threads:
        patch.setattr(credit, "_enter", crashing)
        list(threads.map(act, range(6)))
    assert Verdict.objects.filter(reversed=True).exists()
    check_sums()
    for verdict in Verdict.objects.filter(reversed=False):
        verdicts.decide(operator, verdict, "Amnesty.", reverse=True)
    assert sum(award.worth[0] for award in Award.objects.all()) == total
    check_sums()
