from django.urls import path

from barnraise_web.pages.views import leaderboard

routes = [path("leaderboard/", leaderboard.show, name="leaderboard")]
