"""This module turns what a page or a program asks for into a board that its visitor may read."""

import datetime

from django.utils import timezone
from pydantic import Field

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.messages import Message
from barnraise.protocol.resources import Period, Ranked
from barnraise_web.accounts.teams.models import Team
from barnraise_web.accounts.teams.selectors import get_team
from barnraise_web.credit.boards import FIRST_DAY, Board
from barnraise_web.projects.models import Project
from barnraise_web.projects.selectors import Visitor, get_project

LAST_DAY = datetime.date(2999, 12, 31)
_TEXT = r"^[^\x00]*$"


class BoardChoice(Message):
    of: Ranked = Ranked.PEOPLE
    period: Period = Period.ALL
    date: datetime.date | None = Field(None, description="Any day of the period. Today by default.")
    project: str = Field("", max_length=200, pattern=_TEXT, description="As owner/slug.")
    team: str = Field("", max_length=200, pattern=_TEXT, description="As in its address.")
    q: str = Field("", max_length=200, pattern=_TEXT, description="Part of a name.")


def choose(visitor: Visitor, choice: BoardChoice) -> tuple[Board, Project | None, Team | None]:
    owner, _, slug = choice.project.partition("/")
    project = get_project(visitor, owner, slug) if choice.project else None
    team = get_team(choice.team) if choice.team else None
    if project and choice.of == Ranked.PROJECTS:
        raise RefusedError(Code.INVALID, "A project ranks people or teams. Ask for one of those.")
    if team and (project or choice.of != Ranked.PEOPLE):
        raise RefusedError(
            Code.INVALID, "A team ranks its people, over all projects. Leave the other filter out."
        )
    if not FIRST_DAY <= (day := choice.date or timezone.now().date()) <= LAST_DAY:
        raise RefusedError(Code.INVALID, f"Give a date from {FIRST_DAY} to {LAST_DAY}.")
    within = project.pk if project else None, team.pk if team else None
    return Board(choice.of, choice.period, day, *within), project, team
