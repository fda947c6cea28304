"""The leaderboard shows who has earned the most credit."""

from datetime import timedelta
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from pydantic import ValidationError

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.resources import Period, Ranked
from barnraise_web.credit import rankings
from barnraise_web.credit.boards import FIRST_DAY, Board, start_of
from barnraise_web.credit.choosing import BoardChoice, choose
from barnraise_web.pages.guards import public
from barnraise_web.pages.query import MAX_QUERY_LENGTH, page_of, text_in
from barnraise_web.pages.selectors.showcase import credited_projects

ROWS_PER_PAGE = 50
_PERIODS = {Period.DAY: "Day", Period.WEEK: "Week", Period.MONTH: "Month", Period.ALL: "All time"}
_DAYS_INTO_THE_NEXT = {Period.DAY: 1, Period.WEEK: 7, Period.MONTH: 31}


@public
def show(request: HttpRequest) -> HttpResponse:
    choice = _choice_in(request)
    board, project, team = choose(request.user, choice)
    page = page_of(request, range(0 if choice.q else rankings.size_of(board)), ROWS_PER_PAGE)
    offset = (page.number - 1) * ROWS_PER_PAGE
    rows, own = rankings.rows_and_own(board, offset, ROWS_PER_PAGE, choice.q, request.user.pk)
    ranks_within_projects = not team and board.ranked != Ranked.PROJECTS
    context = {
        "board": board,
        "project": project,
        "team": team,
        "choices": credited_projects(request.user, project) if ranks_within_projects else {},
        "periods": {period.value: label for period, label in _PERIODS.items()},
        "search": choice.q,
        "max_length": MAX_QUERY_LENGTH,
        "page": page,
        "standings": rows,
        "cut_short": choice.q and len(rows) == ROWS_PER_PAGE,
        "own": own,
        "own_page": own and (own.rank - 1) // ROWS_PER_PAGE + 1,
    }
    return render(request, "pages/leaderboard.html", context | _neighbours(board))


def _choice_in(request: HttpRequest) -> BoardChoice:
    given = {key: text for key in BoardChoice.model_fields if (text := text_in(request, key))}
    try:
        return BoardChoice.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise RefusedError(
            Code.INVALID, f"Check “{problem['loc'][0]}” in the address. {problem['msg']}."
        ) from None


def _neighbours(board: Board) -> dict[str, Any]:
    """Return the first day of the period before, and of the period after if that has begun."""
    if board.period == Period.ALL:
        return {}
    earlier = start_of(board.period, board.start - timedelta(days=1))
    later = start_of(board.period, board.start + timedelta(days=_DAYS_INTO_THE_NEXT[board.period]))
    return {
        "earlier": earlier >= FIRST_DAY and earlier.isoformat(),
        "later": later <= timezone.now().date() and later.isoformat(),
    }
