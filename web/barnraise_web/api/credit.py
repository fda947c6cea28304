"""Leaderboards."""

from django.urls import path
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from barnraise.protocol.resources import Page, Standing
from barnraise_web.api.bodies import Window, answer_page, described
from barnraise_web.credit.selectors import leaderboard


class Leaderboard(APIView):
    @described("leaderboard", Page[Standing], query=Window)
    def get(self, request: Request) -> Response:
        return answer_page(request, lambda a, b: leaderboard(offset=a, limit=b - a))


routes = [path("leaderboard/", Leaderboard.as_view())]
