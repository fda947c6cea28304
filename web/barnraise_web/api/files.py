"""A project's files."""

from django.urls import path
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from barnraise.protocol.messages import Message
from barnraise.protocol.resources import FileInfo, Page
from barnraise_web.api import access
from barnraise_web.api.bodies import (
    BYTES,
    Window,
    answer,
    answer_page,
    content_of,
    described,
    query_as,
)
from barnraise_web.datasets import services
from barnraise_web.datasets.models import DataFile
from barnraise_web.projects.selectors import get_project, require_manager


class Upload(Message):
    name: str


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


def _file_info(file: DataFile) -> FileInfo:
    return FileInfo(name=file.name, hash=file.hash, size=file.size)


routes = [path("projects/<str:owner>/<str:slug>/files/", ProjectFiles.as_view(), name="upload")]
