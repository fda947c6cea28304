"""Spending credit, and giving it away."""

import re
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from hypothesis import given
from hypothesis import strategies as st

from barnraise.coordination.credit import MAX_PRIORITY, priority_for, used_by_work
from barnraise_web.audits.services.challenges import deposit_for
from barnraise_web.credit import services, spending
from barnraise_web.credit.models import Award, Score, Spending
from barnraise_web.credit.selectors import priorities, spendable, unused_on
from barnraise_web.deletion.projects import delete_project
from barnraise_web.runs.services import lifecycle
from tests.credit.earning import check_sums, earn
from tests.factories import Volunteer, make_run, train_rounds, work_off

GIVE = "/projects/owner/barn/give/"


def spend(client, url, credit, **more):
    return client.post(url, {"key": uuid.uuid4(), "credit": credit} | more)


@given(st.integers(0, 10**18), st.integers(1, 10**15), st.integers(1, 10**12))
def test_priority_is_bounded_and_any_work_wears_it_off(unused, price, work):
    assert 1 <= priority_for(unused, price) <= MAX_PRIORITY
    assert bool(unused) <= used_by_work(unused, price, work) <= min(unused, work)


def test_credit_raises_a_runs_priority_until_work_has_used_it_and_moves_no_rank(
    run, owner, stranger, as_user, django_assert_num_queries
):
    earn(run, stranger, 1_000)
    scores, price = list(Score.objects.values()), spending.price_for(run)
    giver, editor, url = as_user(stranger), as_user(owner), f"/runs/{run.pk}/priority/"
    assert url in giver.get(f"/runs/{run.pk}/").text
    assert GIVE in giver.get("/projects/owner/barn/").text

    [key] = re.findall(r'name="key" value="(.+?)"', giver.get(url).text)
    for _ in range(2):
        assert spend(giver, url, price // 3 / 1_000, key=key).status_code == 302
    assert "has been used" in spend(giver, url, 0.001, key=key).text
    with django_assert_num_queries(1):
        assert priorities([run.pk, 0]) == {run.pk: pytest.approx(2, abs=0.01), 0: 1.0}

    assert spend(giver, GIVE, 500).status_code == 302
    assert spend(giver, url, 1, from_project="").status_code == 403
    assert "project can spend 500 credit" in spend(editor, url, 501, from_project="").text
    assert spend(editor, url, 400, from_project="").status_code == 302
    assert priorities([run.pk]) == {run.pk: MAX_PRIORITY}
    assert spendable(account=stranger) == 500_000 - price // 3
    assert list(Score.objects.values()) == scores
    assert "Gift" in giver.get("/dashboard/spending/").text

    before = unused_on(run.pk)
    train_rounds(run, 1)
    work = Award.objects.exclude(update=None).get().millicredits
    assert before - (left := unused_on(run.pk)) == pytest.approx(0.75 * work, abs=1)
    lifecycle.command(owner, run.pk, "cancel")
    work_off()
    assert (spendable(project=run.project), priorities([run.pk])) == (100_000 + left, {run.pk: 1})
    assert spend(giver, url, 1).status_code == 409
    check_sums()
    delete_project(owner, run.project, "owner/barn")
    work_off()
    assert "A deleted or private project" in giver.get("/dashboard/spending/").text


def test_only_settled_audited_credit_is_spent_and_a_later_forfeit_is_owed(run, stranger, as_user):
    client = as_user(stranger)
    earn(make_run(run.project, trust={"audits": False}), stranger, 900)
    held = earn(run, stranger, 10, settled=False)
    for url in (GIVE, f"/runs/{run.pk}/priority/"):
        assert "You can spend 0 credit" in spend(client, url, 1).text
    services.settle(held)
    for junk in ("", "0", "-1", "0.0001", "nan", "1e30", "1e999999999", "lots"):
        assert spend(client, GIVE, junk).status_code == 400, junk
    assert not Spending.objects.exists()

    assert spend(client, GIVE, 8).status_code == 302
    services.void(held)
    assert "8 credit was forfeited after you had spent it" in client.get("/dashboard/").text
    earn(run, stranger, 9)
    assert "You can spend 1 credit" in spend(client, GIVE, 2).text
    services.restore(held)
    assert (spendable(account=stranger), spendable(project=run.project)) == (11_000, 8_000)
    stranger.verdicts.create(device=Volunteer(stranger).device, fraud=True, bans=True)
    assert "banned" in spend(client, GIVE, 1).text
    check_sums()


@pytest.mark.contract
@pytest.mark.django_db(transaction=True)
def test_requests_at_the_same_time_spend_or_stake_no_credit_twice(run, owner, as_user):
    train_rounds(run, 1)
    services.settle(Award.objects.all())
    update = run.updates.get()
    run.audits.update(finding="")  # As if no referee had ruled, so that it can be challenged.
    credit, url = deposit_for(update) / 1_000, f"/runs/{run.pk}/priority/"

    def at_once(requests):
        barrier = threading.Barrier(len(requests))

        def send(request):
            barrier.wait()
            status = request().status_code
            connection.close()
            return status

        with ThreadPoolExecutor(len(requests)) as threads:
            return sorted(threads.map(send, requests))

    def form(url, **more):
        client = as_user(owner)
        return lambda: spend(client, url, credit, **more)

    earn(run, owner, 2 * credit)
    key = uuid.uuid4()
    assert at_once([form(GIVE, key=key) for _ in range(4)]) == [302] * 4
    assert spendable(account=owner) == spendable(project=run.project) == deposit_for(update)
    assert at_once([form(url, from_project="") for _ in range(4)]) == [302, 403, 403, 403]

    api, route = Volunteer(owner).api, f"/api/v1/runs/{run.pk}/leases/{update.lease_id}/challenge/"
    statuses = at_once([lambda: api.post(route), *(form(place) for place in (url, GIVE) * 2)])
    assert statuses in ([201] + [403] * 4, [302] + [403] * 4)
    assert spendable(account=owner) == 0
    assert form(GIVE)().status_code == 403
    check_sums()
