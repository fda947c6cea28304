"""This module defines the leaderboards, and says on which of them an award counts."""

from dataclasses import dataclass
from datetime import date, timedelta

from barnraise.protocol.resources import Period, Ranked
from barnraise_web.credit.models import Award

FIRST_DAY = date(2001, 1, 1)
"""The period of all time starts on this day."""


@dataclass(frozen=True)
class Board:
    ranked: Ranked = Ranked.PEOPLE
    period: Period = Period.ALL
    day: date = FIRST_DAY
    """Any day within the period picks that period."""
    project_id: int | None = None
    team_id: int | None = None

    @property
    def key(self) -> str:
        if self.project_id:
            return f"{self.ranked}/project/{self.project_id}"
        return f"{self.ranked}/team/{self.team_id}" if self.team_id else self.ranked.value

    @property
    def start(self) -> date:
        return start_of(self.period, self.day)


def start_of(period: Period, day: date) -> date:
    match period:
        case Period.DAY:
            return day
        case Period.WEEK:
            return day - timedelta(days=day.weekday())
        case Period.MONTH:
            return day.replace(day=1)
        case Period.ALL:
            return FIRST_DAY


def places_of(award: Award) -> list[tuple[str, int]]:
    """Return the key of each board on which the award counts, with the id of whom it counts for.

    Deposits and rewards are a person's own affair: they have no team, and are no project's work.
    """
    balance, team = award.balance, award.team_id
    person, project = balance.account_id, balance.project_id
    places: list[tuple[Board, int | None]] = []
    if project:
        places += [(Board(project_id=project), person)]
        places += [(Board(Ranked.TEAMS, project_id=project), team)]
    if balance.site_wide and not balance.private:
        places += [(Board(), person), (Board(Ranked.TEAMS), team)]
        places += [(Board(team_id=team), person)] if team else []
        places += [(Board(Ranked.PROJECTS), project)] if award.is_for_work else []
    return [(board.key, subject) for board, subject in places if subject]
