"""This module tells what a person or a team has earned day by day, and the milestones reached."""

from dataclasses import dataclass
from datetime import date
from itertools import accumulate

from barnraise.coordination.credit import MILLICREDITS
from barnraise.protocol.resources import Period, Ranked
from barnraise.protocol.wording import short_count
from barnraise_web.credit.boards import Board
from barnraise_web.credit.models import Score

_CREDIT_MARKS = [10**power for power in range(3, 16)]
_DAY_MARKS = (7, 30, 100, 365, 1_000)


@dataclass(frozen=True)
class Milestone:
    name: str
    reached_on: date | None
    progress: float = 1.0


def credit_by_day(ranked: Ranked, subject: int) -> dict[date, float]:
    """Return the subject's credit on the site-wide board for each day, oldest first."""
    days = Score.objects.filter(board=Board(ranked).key, subject=subject, period=Period.DAY.value)
    found = days.exclude(millicredits=0).values_list("start", "millicredits")
    return {day: millicredits / MILLICREDITS for day, millicredits in sorted(found)}


def milestones(by_day: dict[date, float]) -> list[Milestone]:
    """Return the next milestone of each kind, and then those reached, newest first.

    Forfeited credit can undo a milestone.
    """
    worked = [day for day, credit in by_day.items() if credit > 0]
    totals = dict(zip(by_day, accumulate(by_day.values()), strict=True))
    total = max(round(sum(by_day.values()), 3), 0)
    reached, ahead = [Milestone("First credit", day) for day in worked[:1]], []
    for mark in _CREDIT_MARKS:
        name = f"{short_count(mark)} credit"
        if total < mark:
            ahead.append(Milestone(name, None, total / mark))
            break
        reached.append(Milestone(name, next(d for d in totals if round(totals[d], 3) >= mark)))
    for mark in _DAY_MARKS:
        name = f"{mark:,} days of work"
        if len(worked) < mark:
            ahead.append(Milestone(name, None, len(worked) / mark))
            break
        reached.append(Milestone(name, worked[mark - 1]))
    return ahead + sorted(reached, key=lambda milestone: milestone.reached_on or date.max)[::-1]
