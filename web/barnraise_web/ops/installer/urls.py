from django.http import HttpRequest, HttpResponse
from django.urls import path
from django.views.decorators.http import require_safe

from barnraise_web.infra.links import absolute_url
from barnraise_web.ops.installer.scripts import install_script
from barnraise_web.ops.installer.wheel import WHEEL_NAME, agent_wheel


@require_safe
def script(request: HttpRequest, name: str) -> HttpResponse:
    return HttpResponse(install_script(name, absolute_url(request)), "text/plain; charset=utf-8")


@require_safe
def wheel(request: HttpRequest) -> HttpResponse:
    return HttpResponse(agent_wheel(), "application/zip")


urlpatterns = [
    path("install.sh", script, {"name": "install.sh"}),
    path("install.ps1", script, {"name": "install.ps1"}),
    path(f"install/{WHEEL_NAME}", wheel, name="agent-wheel"),
]
