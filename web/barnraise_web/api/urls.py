from django.http import HttpRequest, JsonResponse
from django.urls import path, re_path, register_converter
from django.urls.converters import StringConverter
from django.views.decorators.csrf import csrf_exempt
from drf_spectacular.views import SpectacularJSONAPIView

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.limits import PROTOCOL_VERSION
from barnraise_web.api import linking, projects, runs, work
from barnraise_web.api.problems import problem_response
from barnraise_web.infra.links import absolute_url


class CommandConverter(StringConverter):
    regex = "pause|resume|cancel"


register_converter(CommandConverter, "command")


def index(request: HttpRequest) -> JsonResponse:
    routes = {
        n: absolute_url(request, f"/api/v1/{n}/") for n in ("schema", "projects", "leaderboard")
    }
    return JsonResponse({"service": "barnraise", "protocol": PROTOCOL_VERSION, **routes})


@csrf_exempt
def unknown(request: HttpRequest) -> JsonResponse:
    reason = "There is no such route. /api/v1/schema/ lists them; all end with a slash."
    return problem_response(RefusedError(Code.NOT_FOUND, reason))


app_name = "api"
urlpatterns = [
    path("", index),
    path("schema/", SpectacularJSONAPIView.as_view()),
    path("me/", linking.Me.as_view()),
    path("link/", linking.Link.as_view()),
    path("link/poll/", linking.LinkPoll.as_view()),
    path("devices/", linking.Devices.as_view()),
    path("work/", work.AskForWork.as_view()),
    path("leases/<uuid:lease_id>/update/", work.LeaseUpdate.as_view(), name="update"),
    path("leaderboard/", projects.Leaderboard.as_view()),
    path("projects/", projects.Projects.as_view()),
    path("projects/<owner>/<slug>/", projects.ProjectDetail.as_view()),
    path("projects/<owner>/<slug>/files/", projects.ProjectFiles.as_view(), name="upload"),
    path("projects/<owner>/<slug>/runs/", runs.ProjectRuns.as_view()),
    path("runs/<int:run_id>/", runs.RunDetail.as_view()),
    path("runs/<int:run_id>/<command:command>/", runs.RunCommand.as_view()),
    path("runs/<int:run_id>/versions/", runs.RunVersions.as_view()),
    path("runs/<int:run_id>/updates/", runs.RunUpdates.as_view()),
    path("runs/<int:run_id>/model/", runs.RunModel.as_view()),
    path("runs/<int:run_id>/blobs/<blob_hash>/", work.RunBlob.as_view(), name="blob"),
    re_path("", unknown),
]
