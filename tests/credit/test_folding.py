"""Each ledger entry reaches the leaderboards once, whatever happens before its batch."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.models import QuerySet
from django.test.utils import CaptureQueriesContext

from barnraise_web.credit import scoring, services
from barnraise_web.credit.models import Award, LedgerEntry, Score
from barnraise_web.credit.selectors import credit_of, spendable
from barnraise_web.deletion.projects import delete_project, purge
from tests.credit.earning import check_sums, earn
from tests.factories import leaderboard, make_user

pytestmark = pytest.mark.contract


def grant(run, account, credit):
    return services.grant(run, account.pk, Award.Kind.LEASE, 1_000 * credit)


def board():
    return [(row.name, row.credit) for row in leaderboard()]


def on_its_own_connection(work):
    try:
        return work()
    finally:
        connection.close()


def test_an_entry_changes_the_balance_and_the_wallet_at_once_but_no_score(run, stranger):
    with CaptureQueriesContext(connection) as queries:
        services.settle(Award.objects.filter(pk=grant(run, stranger, 2).pk))
    assert "credit_score" not in str(queries[:])
    assert (credit_of(stranger.pk), spendable(account=stranger)) == (2, 2_000)
    assert board() == board() == [("stranger", 2)]


def test_a_batch_that_is_cut_off_counts_for_nothing(run, stranger, monkeypatch):
    monkeypatch.setattr(scoring, "_ENTRIES_AT_ONCE", 2)
    for _ in range(5):
        grant(run, stranger, 1)
    with monkeypatch.context() as patch:
        patch.setattr(QuerySet, "update", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            scoring.fold_ledger()
    assert not Score.objects.exists()
    assert board() == [("stranger", 5)]
    check_sums()


def test_entries_that_wait_follow_a_hand_over(run, stranger):
    guest = make_user()
    earn(run, guest, 1)
    grant(run, guest, 20)
    services.hand_over(guest.pk, stranger.pk)
    assert board() == [("stranger", 21)]
    check_sums()


def test_entries_that_wait_bring_no_deleted_project_back(run, owner, stranger):
    grant(run, stranger, 3)
    delete_project(owner, run.project, "owner/barn")
    purge(str(run.project_id))
    assert board() == [("stranger", 3)]
    assert set(Score.objects.values_list("board", flat=True)) == {"people"}


def test_the_entries_of_a_stored_site_count_as_folded(transactional_db, run, stranger):
    earn(run, stranger, 4)
    MigrationExecutor(connection).migrate([("credit", "0003_plain_words")])
    executor = MigrationExecutor(connection)
    executor.migrate(executor.loader.graph.leaf_nodes())
    assert board() == [("stranger", 4)]


@pytest.mark.production
def test_an_entry_that_commits_after_a_later_one_is_folded(transactional_db, run, owner, stranger):
    written, may_commit = threading.Event(), threading.Event()

    def write_slowly():
        with transaction.atomic():
            grant(run, owner, 1)
            written.set()
            assert may_commit.wait(60)

    with ThreadPoolExecutor() as pool:
        slow = pool.submit(on_its_own_connection, write_slowly)
        assert written.wait(60)
        grant(run, stranger, 2)
        before = board()
        may_commit.set()
        slow.result()
    assert (before, board()) == ([("stranger", 2)], [("stranger", 2), ("owner", 1)])


@pytest.mark.production
def test_batches_writers_and_hand_overs_can_overlap(transactional_db, run, stranger, monkeypatch):
    monkeypatch.setattr(scoring, "_ENTRIES_AT_ONCE", 3)

    def earn_and_hand_over():
        guest = make_user()
        for _ in range(5):
            grant(run, guest, 1)
        services.hand_over(guest.pk, stranger.pk)

    with ThreadPoolExecutor(5) as pool:
        work = [earn_and_hand_over, scoring.fold_ledger, scoring.fold_ledger] * 12
        list(pool.map(on_its_own_connection, work))
    assert board() == [("stranger", 60)]
    assert not LedgerEntry.objects.filter(folded=False).exists()
    check_sums()
