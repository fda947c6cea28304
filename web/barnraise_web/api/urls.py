from django.http import HttpRequest, JsonResponse
from django.urls import path, re_path, register_converter, reverse
from django.urls.converters import StringConverter
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_safe
from drf_spectacular.views import SpectacularJSONAPIView

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.limits import PROTOCOL_VERSION
from barnraise_web.api import (
    credit,
    devices,
    files,
    linking,
    members,
    peers,
    projects,
    runs,
    trees,
    trust,
    work,
)
from barnraise_web.api.problems import problem_response
from barnraise_web.infra.links import absolute_url


class CommandConverter(StringConverter):
    regex = "start|pause|resume|cancel"


register_converter(CommandConverter, "command")


@require_safe
def index(request: HttpRequest) -> JsonResponse:
    return JsonResponse(
        {
            "protocol": PROTOCOL_VERSION,
            "schema": absolute_url(request, "/api/v1/schema/"),
            "agent": absolute_url(request, reverse("agent-wheel")),
        }
    )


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
    *devices.routes,
    path("work/", work.AskForWork.as_view()),
    path("leases/<uuid:lease_id>/update/", work.LeaseUpdate.as_view(), name="update"),
    path("errands/<uuid:errand_id>/replay/", trust.InspectionReplay.as_view(), name="replay"),
    path("errands/<uuid:errand_id>/measures/", trust.InspectionMeasures.as_view()),
    *credit.routes,
    path("projects/", projects.Projects.as_view()),
    path("projects/<str:owner>/<str:slug>/", projects.ProjectDetail.as_view()),
    *members.routes,
    *files.routes,
    *peers.routes,
    *trees.routes,
    path("projects/<str:owner>/<str:slug>/runs/", runs.ProjectRuns.as_view()),
    path("projects/<str:owner>/<str:slug>/merge/", runs.ProjectBlends.as_view()),
    path("runs/<int:run_id>/", runs.RunDetail.as_view()),
    path("runs/<int:run_id>/<command:command>/", runs.RunCommand.as_view()),
    path("runs/<int:run_id>/preview/", runs.RunPreview.as_view()),
    path("runs/<int:run_id>/extend/", runs.RunExtension.as_view()),
    path("runs/<int:run_id>/clone/", runs.RunClones.as_view()),
    path("runs/<int:run_id>/fork/", runs.RunForks.as_view()),
    path("runs/<int:run_id>/versions/", runs.RunVersions.as_view()),
    path("runs/<int:run_id>/metrics/", runs.RunMetrics.as_view()),
    path("runs/<int:run_id>/log/", runs.RunLog.as_view()),
    path("runs/<int:run_id>/updates/", runs.RunUpdates.as_view()),
    path("runs/<int:run_id>/leases/<uuid:lease_id>/", trust.RunLease.as_view()),
    path("runs/<int:run_id>/leases/<uuid:lease_id>/challenge/", trust.LeaseChallenge.as_view()),
    path("runs/<int:run_id>/model/", runs.RunModel.as_view()),
    path("runs/<int:run_id>/blobs/<str:blob_hash>/", work.RunBlob.as_view(), name="blob"),
    path("restoration/", runs.SiteRestoration.as_view()),
    re_path("", unknown),
]
