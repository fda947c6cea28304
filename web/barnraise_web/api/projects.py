"""This module serves the routes that list, open, change and delete projects."""

from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from barnraise.protocol.members import ProjectChange
from barnraise.protocol.messages import Message
from barnraise.protocol.resources import NewProject, Page, ProjectInfo
from barnraise_web.accounts.models import Token
from barnraise_web.api import access
from barnraise_web.api.bodies import (
    Window,
    answer,
    answer_page,
    body_as,
    described,
    query_as,
)
from barnraise_web.coordinator import access_changes
from barnraise_web.deletion.projects import delete_project
from barnraise_web.infra.links import absolute_url
from barnraise_web.projects import services
from barnraise_web.projects.models import Project, Role
from barnraise_web.projects.selectors import (
    get_project,
    get_project_as,
    projects_of,
    roles_of,
    visible_projects,
)


class ProjectFilter(Window):
    owner: str | None = None
    mine: bool = Field(False, description="Only those that the caller owns or is a member of.")


class Confirmation(Message):
    confirm: str = Field(description="The project's owner/slug again.")


class Projects(APIView):
    @described("list_projects", Page[ProjectInfo], query=ProjectFilter)
    def get(self, request: Request) -> Response:
        """List the public projects and your own, newest first."""
        projects, wanted = visible_projects(request.user), query_as(ProjectFilter, request)
        if wanted.owner:
            projects = projects.filter(owner__username=wanted.owner)
        if wanted.mine:
            projects = projects.filter(pk__in=projects_of(access.person(request).pk))
        return answer_page(request, lambda a, b: _infos(request, list(projects[a:b])))

    @described("create_project", ProjectInfo, body=NewProject, status=201)
    def post(self, request: Request) -> Response:
        """Open a project. Its status says whether the operator must approve it first."""
        project = services.create_project(access.person(request), body_as(NewProject, request))
        return answer(_info(request, project), 201)


class ProjectDetail(APIView):
    @described("get_project", ProjectInfo)
    def get(self, request: Request, owner: str, slug: str) -> Response:
        """Get a project, with your role in it."""
        return answer(_info(request, get_project(request.user, owner, slug)))

    @described("change_project", ProjectInfo, body=ProjectChange)
    def patch(self, request: Request, owner: str, slug: str) -> Response:
        """Change a project's settings.

        You must be one of its admins, and your token needs the scope `admin`.
        """
        user = access.person(request, Token.Scope.ADMIN)
        project = get_project(user, owner, slug)
        access_changes.change_project(user, project, body_as(ProjectChange, request))
        return answer(_info(request, project))

    @described("delete_project", ProjectInfo, query=Confirmation)
    def delete(self, request: Request, owner: str, slug: str) -> Response:
        """Delete a project for good, and get its last description in the answer.

        You must be its owner, and your token needs the scope `admin`.
        """
        user = access.person(request, Token.Scope.ADMIN)
        project = get_project_as(user, owner, slug, Role.OWNER)
        delete_project(user, project, query_as(Confirmation, request).confirm)
        return answer(_info(request, project))


def _info(request: Request, project: Project) -> ProjectInfo:
    return _infos(request, [project])[0]


def _infos(request: Request, projects: list[Project]) -> list[ProjectInfo]:
    roles = roles_of(request.user, projects)
    return [
        ProjectInfo(
            path=project.path,
            name=project.name,
            description=project.description,
            status=project.status,
            url=absolute_url(request, project.get_absolute_url()),
            private=project.private,
            role=roles.get(project.pk),
        )
        for project in projects
    ]
