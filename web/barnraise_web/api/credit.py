"""This module serves the leaderboards."""

from django.urls import path
from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from barnraise.protocol.resources import (
    Placing,
    ProjectStanding,
    Ranked,
    Standing,
    Standings,
    TeamStanding,
)
from barnraise_web.api import access
from barnraise_web.api.bodies import Window, answer_page, described, query_as
from barnraise_web.credit import rankings
from barnraise_web.credit.choosing import BoardChoice, choose


class BoardFilter(BoardChoice, Window):
    mine: bool = Field(False, description="Only the caller, their team, or their best project.")


class Leaderboard(APIView):
    @described("leaderboard", Standings, query=BoardFilter)
    def get(self, request: Request) -> Response:
        """List people, teams or projects by credit. Rows that a filter picks keep their ranks."""
        wanted = query_as(BoardFilter, request)
        board, _, _ = choose(request.user, wanted)

        def read(start: int, end: int) -> list[Placing]:
            if wanted.mine:
                own = rankings.own_row(board, access.person(request).pk)
                rows = [own][start:end] if own else []
            else:
                rows = rankings.rows_of(board, start, end - start, wanted.q.strip())
            return [_placing(board.ranked, row) for row in rows]

        return answer_page(request, read)


def _placing(ranked: Ranked, row: rankings.Row) -> Placing:
    match ranked:
        case Ranked.PEOPLE:
            return Standing(account=row.handle, **vars(row))
        case Ranked.TEAMS:
            return TeamStanding(team=row.handle, **vars(row))
        case Ranked.PROJECTS:
            return ProjectStanding(project=row.handle, **vars(row))


routes = [path("leaderboard/", Leaderboard.as_view())]
