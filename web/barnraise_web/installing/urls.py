from pathlib import Path

from django.http import HttpRequest, HttpResponse
from django.urls import path
from django.views.decorators.http import require_safe

from barnraise_web.installing import script
from barnraise_web.installing.wheel import WHEEL_NAME, agent_wheel


@require_safe
def install_script(request: HttpRequest) -> HttpResponse:
    return HttpResponse(Path(script.__file__).read_bytes(), "text/plain; charset=utf-8")


@require_safe
def wheel(request: HttpRequest) -> HttpResponse:
    return HttpResponse(agent_wheel(), "application/zip")


urlpatterns = [
    path("install.py", install_script),
    path(f"install/{WHEEL_NAME}", wheel, name="agent-wheel"),
]
