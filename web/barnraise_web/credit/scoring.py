"""This module folds the ledger into the leaderboards' sums, many entries at a time.

Each entry says whether it has been folded, since ids can commit out of order. That mark and the
sums change in one transaction, so an entry counts once whatever crashes.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, date
from typing import Any

from django.db import connection, transaction

from barnraise.protocol.resources import Period, Ranked
from barnraise_web.credit.boards import Board, places_of, start_of
from barnraise_web.credit.models import Balance, LedgerEntry, Score
from barnraise_web.infra import chores

# Django's own upsert can only overwrite. SQLite and PostgreSQL both read this.
_ADD = """
INSERT INTO credit_score (board, subject, period, start, millicredits, held, tokens)
VALUES {rows}
ON CONFLICT (board, subject, period, start) DO UPDATE SET
    millicredits = credit_score.millicredits + excluded.millicredits,
    held = credit_score.held + excluded.held,
    tokens = credit_score.tokens + excluded.tokens
"""
_ROWS_AT_ONCE = 100
_ENTRIES_AT_ONCE = 500
_LAG_SECONDS = 4


def fold_soon() -> None:
    """Have the entries of this transaction folded, along with all others of the next moments."""
    chores.call(fold_ledger.__name__, _LAG_SECONDS)


def fold_ledger() -> None:
    """Add to the scores all the entries that are not in them yet."""
    unfolded = LedgerEntry.objects.filter(folded=False).order_by("pk")
    while unfolded.exists():  # On SQLite, even a transaction that writes nothing waits its turn.
        with transaction.atomic():
            lock()
            entries = list(unfolded.select_related("award__balance")[:_ENTRIES_AT_ONCE])
            _add(entries)
            LedgerEntry.objects.filter(pk__in=[entry.pk for entry in entries]).update(folded=True)
        if len(entries) < _ENTRIES_AT_ONCE:
            return


def lock() -> None:
    """Keep everyone else from changing scores until this transaction ends.

    Whoever changes where entries count must take this lock before it touches any of them.
    """
    if connection.vendor == "postgresql":  # SQLite has only one writer at a time.
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(hashtext('barnraise scores'))")


def _add(entries: Iterable[LedgerEntry]) -> None:
    """Add ledger entries to the scores of every board on which they count.

    An entry counts in the periods in which its award was earned, however late it comes.
    """
    sums = defaultdict[tuple[str, int, str, date], list[int]](lambda: [0, 0, 0])
    for entry in entries:
        day = entry.award.created_at.astimezone(UTC).date()
        for board, subject in places_of(entry.award):
            for period in Period:
                found = sums[board, subject, period.value, start_of(period, day)]
                found[0] += entry.millicredits
                found[1] += entry.held
                found[2] += entry.tokens
    _add_rows([(*key, *sums[key]) for key in sorted(sums)])


def hand_over(giver_id: int, taker_id: int) -> None:
    """Move one person's scores to another, on every board and in every period.

    The giver must have been in no team, and the taker must have the giver's balances already.
    The caller must hold the `lock`. Entries that are not folded yet follow their balances.
    """
    projects = Balance.objects.filter(account=taker_id).values_list("project", flat=True)
    boards = [Board(project_id=project).key for project in (None, *projects)]
    scores = Score.objects.filter(board__in=boards, subject=giver_id)
    rows = scores.values_list("board", "period", "start", "millicredits", "held", "tokens")
    _add_rows([(row[0], taker_id, *row[1:]) for row in sorted(rows)])
    scores.delete()


def drop_project(project_id: int) -> None:
    """Delete the project's own boards, and its scores on the board of projects.

    Its volunteers and their teams keep their scores on the site's boards.
    """
    lock()
    own = [Board(ranked, project_id=project_id).key for ranked in Ranked]
    Score.objects.filter(board__in=own).delete()
    Score.objects.filter(board=Board(Ranked.PROJECTS).key, subject=project_id).delete()


def _add_rows(rows: Sequence[tuple[Any, ...]]) -> None:
    """Add the rows to the scores in batches. No two rows may have the same key."""
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        batch = rows[first : first + _ROWS_AT_ONCE]
        blanks = ", ".join(["(%s, %s, %s, %s, %s, %s, %s)"] * len(batch))
        with connection.cursor() as cursor:
            cursor.execute(_ADD.format(rows=blanks), [value for row in batch for value in row])
