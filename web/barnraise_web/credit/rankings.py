"""This module reads a leaderboard. Of subjects that are level, the oldest comes first."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from django.db import connection
from django.db.models import Exists, F, OuterRef, Q, QuerySet

from barnraise.coordination.credit import MILLICREDITS
from barnraise.protocol.resources import Ranked
from barnraise_web.accounts.models import User
from barnraise_web.accounts.teams.models import Team, Teammate
from barnraise_web.credit.boards import Board
from barnraise_web.credit.models import Score
from barnraise_web.projects.models import Project
from barnraise_web.projects.selectors import PUBLIC, projects_of

_ROWS_FOR_A_MATCH = 40
_MOST_MILLICREDITS = 2**63 - 1
# For each gap: the scores above its foot, and those level with its foot up to a subject.
_COUNT_GAPS = """
WITH gaps (place, foot, top, past, subject) AS (VALUES {gaps})
SELECT
    (SELECT count(*) FROM ({listed}) AS s WHERE s.millicredits > foot AND s.millicredits <= top),
    (SELECT count(*) FROM ({listed}) AS s
        WHERE s.millicredits = foot AND s.subject > past AND s.subject <= gaps.subject)
FROM gaps ORDER BY place
"""

_Sums = tuple[int, int, int, int]
"""A score's sums are its subject's id, and its millicredits, held part and tokens."""


@dataclass(frozen=True)
class Row:
    rank: int
    subject: int
    handle: str
    """The handle is an account's shown name, a team's slug or a project's path, for addresses."""
    name: str
    credit: float
    held: float
    tokens: int


def size_of(board: Board) -> int:
    return _listed(board).count()


def rows_of(board: Board, offset: int, limit: int, search: str = "") -> list[Row]:
    return rows_and_own(board, offset, limit, search, None)[0]


def rows_and_own(
    board: Board, offset: int, limit: int, search: str, account_id: int | None
) -> tuple[list[Row], Row | None]:
    """Return a page of the board's rows, and the account's own row if it has one.

    Rows that a search finds keep their ranks on the whole board.
    """
    own = _best_of(board, _subjects_of(board.ranked, account_id)) if account_id else []
    if search:
        found, ranks = _search(board, _matching(board.ranked, search), offset, limit), {}
    else:
        found = _sums(_listed(board).order_by("-millicredits", "subject")[offset : offset + limit])
        ranks = {subject: rank for rank, (subject, *_) in enumerate(found, offset + 1)}
    ranks |= _ranks(board, [sums for sums in found + own if sums[0] not in ranks])
    return _named(board, found, ranks), next(iter(_named(board, own, ranks)), None)


def row_of(board: Board, subjects: Collection[int]) -> Row | None:
    """Return the row of the best placed of the subjects, or None if none is on the board."""
    found = _best_of(board, subjects)
    return next(iter(_named(board, found, _ranks(board, found))), None)


def own_row(board: Board, account_id: int) -> Row | None:
    """Return the row of the account, of its team, or of the best placed of its projects."""
    return row_of(board, _subjects_of(board.ranked, account_id))


def _subjects_of(ranked: Ranked, account_id: int) -> list[int]:
    match ranked:
        case Ranked.PEOPLE:
            return [account_id]
        case Ranked.TEAMS:
            return [*Teammate.objects.filter(account=account_id).values_list("team", flat=True)]
        case Ranked.PROJECTS:
            return [*projects_of(account_id).values_list("pk", flat=True)]


def _best_of(board: Board, subjects: Collection[int]) -> list[_Sums]:
    return _sums(_looked_up(board, subjects)[:1])


def _listed(board: Board) -> QuerySet[Score]:
    return _scores(board).filter(millicredits__gt=0)


def _scores(board: Board) -> QuerySet[Score]:
    scores = Score.objects.filter(board=board.key, period=board.period.value, start=board.start)
    if board.ranked == Ranked.PROJECTS:  # One that is hidden now leaves no gap in the ranks.
        shown = Project.objects.filter(PUBLIC, private=False, pk=OuterRef("subject"))
        return scores.filter(Exists(shown))
    return scores


def _sums(scores: QuerySet[Score]) -> list[_Sums]:
    return list(scores.values_list("subject", "millicredits", "held", "tokens"))


def _looked_up(board: Board, subjects: Collection[int] | QuerySet[Any]) -> QuerySet[Score]:
    """Return the subjects' positive scores, in the order of their ranks.

    Adding zero keeps the database from walking the whole ranking to find them.
    """
    scores = _scores(board).filter(subject__in=subjects).alias(amount=F("millicredits") + 0)
    return scores.filter(amount__gt=0).order_by("-amount", "subject")


def _search(board: Board, matching: QuerySet[Any], offset: int, limit: int) -> list[_Sums]:
    """Return a page of the scores whose subjects match, looking near the board's top first.

    A common word has enough matches near the top, and a rare one has few to look up.
    """
    end = offset + limit
    best = _listed(board).order_by("-millicredits", "subject").values("subject")
    near_the_top = matching.filter(pk__in=best[: _ROWS_FOR_A_MATCH * end])
    for candidates in (near_the_top, matching):
        # An index holds all that this reads. Only the chosen rows are then read whole.
        ordered = _looked_up(board, candidates.values("pk")).values_list("subject", flat=True)
        if len(chosen := list(ordered[offset:end])) == limit:
            break
    return _sums(_looked_up(board, chosen))


def _matching(ranked: Ranked, search: str) -> QuerySet[Any]:
    match ranked:
        case Ranked.PEOPLE:
            # The bound leads SQLite to the names' index, which is far smaller than their table.
            return User.objects.filter(shown_as__icontains=search, shown_as__gt="")
        case Ranked.TEAMS:
            return Team.objects.filter(name__icontains=search)
        case Ranked.PROJECTS:
            return Project.objects.filter(
                Q(name__icontains=search) | Q(owner__username__icontains=search)
            )


def _ranks(board: Board, found: Sequence[_Sums]) -> dict[int, int]:
    """Return the rank of each score that was found, by its subject's id.

    Each rank is counted on from the one before, so that all of them cost one pass over the board.
    """
    if not found:
        return {}
    gaps, top, past = [], _MOST_MILLICREDITS, 0
    scores = {subject: millicredits for subject, millicredits, _, _ in found}
    for place, (subject, foot) in enumerate(sorted(scores.items(), key=lambda s: (-s[1], s[0]))):
        gaps.append((place, foot, top, past if foot == top else 0, subject))
        top, past = foot, subject
    listed, filters = _scores(board).values("millicredits", "subject").query.sql_with_params()
    query = _COUNT_GAPS.format(gaps=", ".join(["(%s, %s, %s, %s, %s)"] * len(gaps)), listed=listed)
    with connection.cursor() as cursor:
        cursor.execute(query, [*chain(*gaps), *filters, *filters])
        counts = cursor.fetchall()
    ranks, above, level = {}, 0, 0
    for (_, foot, top, _, subject), (more_above, more_level) in zip(gaps, counts, strict=True):
        above += more_above
        level = more_level + (level if foot == top else 0)
        ranks[subject] = above + level
    return ranks


def _named(board: Board, found: Sequence[_Sums], ranks: dict[int, int]) -> list[Row]:
    names = _names(board.ranked, [subject for subject, *_ in found])
    return [
        Row(ranks[key], key, *names[key], credit / MILLICREDITS, held / MILLICREDITS, tokens)
        for key, credit, held, tokens in found
        if key in names  # A project can be deleted between the two queries.
    ]


def _names(ranked: Ranked, subjects: list[int]) -> dict[int, tuple[str, str]]:
    match ranked:
        case Ranked.PEOPLE:
            people = User.objects.filter(pk__in=subjects).values_list("pk", "shown_as")
            return {key: (name, name) for key, name in people}
        case Ranked.TEAMS:
            teams = Team.objects.filter(pk__in=subjects).values_list("pk", "slug", "name")
            return {key: (slug, name) for key, slug, name in teams}
        case Ranked.PROJECTS:
            projects = Project.objects.filter(pk__in=subjects)
            rows = projects.values_list("pk", "owner__username", "slug", "name")
            return {key: (f"{owner}/{slug}", name) for key, owner, slug, name in rows}
