"""Projects and the leaderboard."""

from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from barnraise.protocol.resources import NewProject, Page, ProjectInfo, Standing
from barnraise_web.api import access
from barnraise_web.api.bodies import (
    Window,
    answer,
    answer_page,
    body_as,
    described,
    query_as,
)
from barnraise_web.credit.selectors import leaderboard
from barnraise_web.infra.links import absolute_url
from barnraise_web.projects import services
from barnraise_web.projects.models import Project
from barnraise_web.projects.selectors import get_project, visible_projects


class ProjectFilter(Window):
    owner: str | None = None


class Projects(APIView):
    @described("list_projects", Page[ProjectInfo], query=ProjectFilter)
    def get(self, request: Request) -> Response:
        """Approved projects and the caller's own, newest first."""
        projects = visible_projects(request.user)
        if owner := query_as(ProjectFilter, request).owner:
            projects = projects.filter(owner__username=owner)
        return answer_page(request, lambda a, b: [_info(request, p) for p in projects[a:b]])

    @described("create_project", ProjectInfo, body=NewProject, status=201)
    def post(self, request: Request) -> Response:
        """Open a project. Its status says whether the operator must approve it first."""
        project = services.create_project(access.person(request), body_as(NewProject, request))
        return answer(_info(request, project), 201)


class ProjectDetail(APIView):
    @described("get_project", ProjectInfo)
    def get(self, request: Request, owner: str, slug: str) -> Response:
        return answer(_info(request, get_project(request.user, owner, slug)))


class Leaderboard(APIView):
    @described("leaderboard", Page[Standing], query=Window)
    def get(self, request: Request) -> Response:
        return answer_page(request, lambda a, b: leaderboard(offset=a, limit=b - a))


def _info(request: Request, project: Project) -> ProjectInfo:
    return ProjectInfo(
        path=project.path,
        name=project.name,
        description=project.description,
        status=project.status,
        url=absolute_url(request, project.get_absolute_url()),
    )
