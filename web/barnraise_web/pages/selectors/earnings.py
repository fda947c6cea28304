"""This module reads the earnings that a person's page and a team's page both show."""

from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from django.http import HttpRequest
from django.utils import timezone

from barnraise.protocol.resources import Period, Ranked
from barnraise_web.credit.boards import Board
from barnraise_web.credit.history import credit_by_day, milestones
from barnraise_web.credit.rankings import row_of
from barnraise_web.pages.query import number_in

DAYS_SHOWN = 60
_LEAST_HEIGHT = 1.5


@dataclass(frozen=True)
class Bar:
    day: date
    credit: float
    height: float
    """A bar's height is out of 100."""

    @property
    def top(self) -> float:
        return 100 - self.height


def earnings_of(request: HttpRequest, ranked: Ranked, subject: int) -> dict[str, Any]:
    today, by_day = timezone.now().date(), credit_by_day(ranked, subject)
    most_back = (today - min(by_day, default=today)).days // DAYS_SHOWN
    back = min(number_in(request, "back") or 0, most_back)
    days = [today - timedelta(days=back * DAYS_SHOWN + ago) for ago in reversed(range(DAYS_SHOWN))]
    best = max(by_day.get(day, 0) for day in days)
    bars = [Bar(day, credit := by_day.get(day, 0), _height(credit, best)) for day in days]
    return {
        "ranked": ranked.value,
        "overall": row_of(Board(ranked), [subject]),
        "this_month": row_of(Board(ranked, Period.MONTH, today), [subject]),
        "has_history": bool(by_day),
        "bars": bars,
        "best": best,
        "back": back,
        "has_earlier": back < most_back,
        "milestones": milestones(by_day),
    }


def _height(credit: float, best: float) -> float:
    return max(100 * credit / best, _LEAST_HEIGHT) if credit > 0 else 0
