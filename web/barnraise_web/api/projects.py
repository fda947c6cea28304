"""Projects, their files, and the leaderboard."""

from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from barnraise.protocol.messages import Message
from barnraise.protocol.resources import FileInfo, NewProject, Page, ProjectInfo, Standing
from barnraise_web.api import access
from barnraise_web.api.bodies import (
    BYTES,
    Window,
    answer,
    answer_page,
    body_as,
    content_of,
    described,
    query_as,
)
from barnraise_web.credit.selectors import leaderboard
from barnraise_web.infra.links import absolute_url
from barnraise_web.projects import services
from barnraise_web.projects.models import DataFile, Project
from barnraise_web.projects.selectors import get_project, require_manager, visible_projects


class ProjectFilter(Window):
    owner: str | None = None


class Upload(Message):
    name: str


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


class ProjectFiles(APIView):
    @described("list_files", Page[FileInfo], query=Window)
    def get(self, request: Request, owner: str, slug: str) -> Response:
        """The project's uploads, for its owner."""
        user = access.person(request)
        project = get_project(user, owner, slug)
        require_manager(user, project)
        return answer_page(request, lambda a, b: [_file_info(f) for f in project.files.all()[a:b]])

    @described("upload_file", FileInfo, body=BYTES, query=Upload, status=201)
    def post(self, request: Request, owner: str, slug: str) -> Response:
        """Upload text. Recipes must use the answer's name, which differs if this one was taken."""
        user = access.person(request)
        project, name = get_project(user, owner, slug), query_as(Upload, request).name
        file = services.add_file(user, project, name, content_of(request)[0])
        return answer(_file_info(file), 201)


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


def _file_info(file: DataFile) -> FileInfo:
    return FileInfo(name=file.name, hash=file.hash, size=file.size)
