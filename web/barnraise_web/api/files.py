"""This module serves the routes that upload, import and describe a project's files."""

from uuid import UUID

from django.urls import path
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.files import (
    FileChange,
    FileDetail,
    ImportInfo,
    NewImport,
    NewUpload,
    Piece,
    UploadInfo,
)
from barnraise.protocol.messages import Message
from barnraise.protocol.resources import FileInfo, Page
from barnraise_web.accounts.models import User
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
from barnraise_web.projects.datasets import imports, services, uploads
from barnraise_web.projects.datasets.models import DataFile
from barnraise_web.projects.datasets.selectors import (
    file_detail,
    file_info,
    import_info,
    upload_info,
)
from barnraise_web.projects.datasets.surveys import request_survey
from barnraise_web.projects.models import Project
from barnraise_web.projects.selectors import get_project, require_manager


class Named(Message):
    name: str


class ProjectFiles(APIView):
    @described("list_files", Page[FileInfo], query=Window)
    def get(self, request: Request, owner: str, slug: str) -> Response:
        """List the project's files. You must be one of those who manage the project."""
        _, project = _managed(request, owner, slug)
        return answer_page(request, lambda a, b: [file_info(f) for f in project.files.all()[a:b]])

    @described("upload_file", FileInfo, body=BYTES, query=Named, status=201)
    def post(self, request: Request, owner: str, slug: str) -> Response:
        """Upload a whole file in one request.

        Use the name from the answer in your recipes, because the name that you asked for may have
        been taken.
        """
        user, project = _managed(request, owner, slug)
        name = query_as(Named, request).name
        file = services.add_file(user, project, name, content_of(request)[0])
        request_survey(file)
        return answer(file_info(file), 201)


class ProjectFile(APIView):
    @described("get_file", FileDetail)
    def get(self, request: Request, owner: str, slug: str, name: str) -> Response:
        """Describe what the file holds. Ask again while its state is `reading`."""
        file = _file_named(_managed(request, owner, slug)[1], name)
        request_survey(file)
        return answer(file_detail(file))

    @described("change_file", FileDetail, body=FileChange)
    def patch(self, request: Request, owner: str, slug: str, name: str) -> Response:
        """Set the file's licence or its layout. The file is read again under a new layout."""
        user, project = _managed(request, owner, slug)
        file = _file_named(project, name)
        services.change_file(user, file, body_as(FileChange, request))
        return answer(file_detail(file))


class Uploads(APIView):
    @described("begin_upload", UploadInfo, body=NewUpload)
    def post(self, request: Request, owner: str, slug: str) -> Response:
        """Begin an upload in pieces, or learn how far the upload of the same file has come."""
        user, project = _managed(request, owner, slug)
        return answer(upload_info(uploads.begin_upload(user, project, body_as(NewUpload, request))))


class UploadPiece(APIView):
    @described("send_piece", UploadInfo, body=BYTES, query=Piece)
    def put(self, request: Request, owner: str, slug: str, upload_id: UUID) -> Response:
        """Send the file's bytes from an offset on. The answer to the last piece names the file."""
        user, project = _managed(request, owner, slug)
        offset = query_as(Piece, request).offset
        upload = uploads.add_piece(user, project, upload_id, offset, content_of(request)[0])
        return answer(upload_info(upload))


class Imports(APIView):
    @described("begin_import", ImportInfo, body=NewImport, status=202)
    def post(self, request: Request, owner: str, slug: str) -> Response:
        """Have the site fetch an HTTPS address or a Hugging Face dataset."""
        user, project = _managed(request, owner, slug)
        begun = imports.begin_import(user, project, body_as(NewImport, request).address)
        return answer(import_info(begun), 202)


class ImportDetail(APIView):
    @described("get_import", ImportInfo)
    def get(self, request: Request, owner: str, slug: str, import_id: UUID) -> Response:
        """Get the state of an import."""
        _, project = _managed(request, owner, slug)
        if not (begun := project.imports.filter(pk=import_id).first()):
            raise RefusedError(Code.NOT_FOUND, "The project has no such import.")
        return answer(import_info(begun))


def _managed(request: Request, owner: str, slug: str) -> tuple[User, Project]:
    user = access.person(request)
    project = get_project(user, owner, slug)
    require_manager(user, project)
    return user, project


def _file_named(project: Project, name: str) -> DataFile:
    if file := project.files.filter(name=name).first():
        return file
    raise RefusedError(Code.NOT_FOUND, "The project has no file of that name.")


_PROJECT = "projects/<str:owner>/<str:slug>/"
routes = [
    path(_PROJECT + "files/", ProjectFiles.as_view(), name="upload"),
    path(_PROJECT + "files/<str:name>/", ProjectFile.as_view()),
    path(_PROJECT + "uploads/", Uploads.as_view()),
    path(_PROJECT + "uploads/<uuid:upload_id>/", UploadPiece.as_view(), name="piece"),
    path(_PROJECT + "imports/", Imports.as_view()),
    path(_PROJECT + "imports/<uuid:import_id>/", ImportDetail.as_view()),
]
