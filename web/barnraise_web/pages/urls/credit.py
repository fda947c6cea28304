from django.urls import path, re_path

from barnraise_web.pages.urls.prefixes import PROJECT
from barnraise_web.pages.views import leaderboard, ledger, profiles, spending, teams

_PERSON = r"^people/(?P<shown_as>[^/\x00]{1,40})/"
_TEAM = "teams/<slug:team_slug>/"

routes = [
    path("leaderboard/", leaderboard.show, name="leaderboard"),
    re_path(_PERSON + r"\Z", profiles.show, name="profile"),
    re_path(_PERSON + r"badge\.svg\Z", profiles.badge, name="badge"),
    path("dashboard/ledger/", ledger.entries, name="ledger"),
    path("dashboard/ledger.csv", ledger.download, name="ledger_csv"),
    path("dashboard/ledger/<int:award_id>/", ledger.award, name="award"),
    path("dashboard/spending/", ledger.payments, name="payments"),
    path("runs/<int:run_id>/priority/", spending.raise_priority, name="priority"),
    re_path(PROJECT + r"give/\Z", spending.give, name="give"),
    path("teams/", teams.browse, name="teams"),
    path("teams/new/", teams.found, name="new_team"),
    path(_TEAM, teams.show, name="team"),
    path(_TEAM + "join/", teams.join, name="join_team"),
    path(_TEAM + "leave/", teams.leave, name="leave_team"),
    path(_TEAM + "manage/", teams.manage, name="manage_team"),
    path(_TEAM + "remove/", teams.remove, name="remove_teammate"),
    path(_TEAM + "hand-over/", teams.hand_over, name="hand_over_team"),
    path(_TEAM + "enrol/", teams.enrol, name="enrol"),
]
