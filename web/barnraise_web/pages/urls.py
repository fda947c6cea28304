from django.urls import path, re_path

from barnraise_web.pages.views import (
    contribute,
    dashboard,
    devices,
    home,
    leaderboard,
    linking,
    new_run,
    projects,
    runs,
    tokens,
)

_PROJECT = r"^projects/(?P<owner>[\w.-]{1,40})/(?P<slug>[\w-]{1,60})/"

app_name = "pages"
urlpatterns = [
    path("", home.show, name="home"),
    path("projects/", projects.browse, name="projects"),
    re_path(_PROJECT + r"\Z", projects.show, name="project"),
    re_path(_PROJECT + r"edit/\Z", projects.edit, name="edit_project"),
    re_path(_PROJECT + r"upload/\Z", projects.upload, name="upload"),
    re_path(
        _PROJECT + r"files/(?P<file_id>[0-9]{1,18})/delete/\Z",
        projects.delete_file,
        name="delete_file",
    ),
    re_path(_PROJECT + r"runs/new/\Z", new_run.start, name="new_run"),
    path("runs/<int:run_id>/", runs.show, name="run"),
    path("runs/<int:run_id>/live/", runs.live, name="run_live"),
    path("runs/<int:run_id>/glance/", home.live, name="home_live"),
    path("runs/<int:run_id>/download/", runs.download, name="download"),
    path("runs/<int:run_id>/pause/", runs.steer, {"command": "pause"}, name="pause"),
    path("runs/<int:run_id>/resume/", runs.steer, {"command": "resume"}, name="resume"),
    path("runs/<int:run_id>/cancel/", runs.cancel, name="cancel"),
    path("leaderboard/", leaderboard.show, name="leaderboard"),
    path("contribute/", contribute.show, name="contribute"),
    path("link/", linking.link, name="link"),
    path("dashboard/", dashboard.show, name="dashboard"),
    path("dashboard/projects/new/", projects.create, name="new_project"),
    path("dashboard/devices/live/", devices.live_list, name="devices_live"),
    path("dashboard/devices/<uuid:device_id>/", devices.show, name="device"),
    path("dashboard/devices/<uuid:device_id>/live/", devices.live, name="device_live"),
    path("dashboard/devices/<uuid:device_id>/revoke/", devices.revoke, name="revoke_device"),
    path("dashboard/tokens/new/", tokens.create, name="new_token"),
    path("dashboard/tokens/<int:token_id>/revoke/", tokens.revoke, name="revoke_token"),
]
