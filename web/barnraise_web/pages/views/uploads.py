"""These views give the upload form's script the API's uploads, by the browser's session."""

from collections.abc import Callable
from uuid import UUID

from django.http import HttpResponse, JsonResponse
from django.shortcuts import redirect
from pydantic import ValidationError

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.files import NewUpload, Piece
from barnraise.protocol.messages import Problem
from barnraise_web.infra.statuses import status_for
from barnraise_web.pages.confirming import ask_first
from barnraise_web.pages.guards import SignedInRequest, signed_in
from barnraise_web.projects.datasets import uploads
from barnraise_web.projects.datasets.models import Upload
from barnraise_web.projects.datasets.selectors import upload_info
from barnraise_web.projects.selectors import get_project, require_manager, require_may_add


@signed_in("POST")
def begin(request: SignedInRequest, owner: str, slug: str) -> HttpResponse:
    def act() -> Upload:
        project = get_project(request.user, owner, slug)
        require_may_add(request.user, project)
        new = NewUpload.model_validate(request.POST.dict())
        return uploads.begin_upload(request.user, project, new)

    return _as_json(act)


@signed_in("PUT")
def piece(request: SignedInRequest, owner: str, slug: str, upload_id: str) -> HttpResponse:
    def act() -> Upload:
        project = get_project(request.user, owner, slug)
        require_may_add(request.user, project)
        offset = Piece.model_validate(request.GET.dict()).offset
        return uploads.add_piece(request.user, project, UUID(upload_id), offset, request)

    return _as_json(act)


@signed_in("GET", "POST")
def discard(request: SignedInRequest, owner: str, slug: str, upload_id: str) -> HttpResponse:
    project = get_project(request.user, owner, slug)
    if request.method != "POST":
        require_manager(request.user, project)
        return ask_first(
            request,
            "Discard this upload?",
            "What has arrived of it goes, so the file would have to be sent from its beginning.",
            "Discard the upload",
            project.get_absolute_url(),
        )
    uploads.discard_upload(request.user, project, UUID(upload_id))
    return redirect(project)


def _as_json(act: Callable[[], Upload]) -> JsonResponse:
    try:
        return JsonResponse(upload_info(act()).model_dump(mode="json"))
    except ValidationError:
        refusal = RefusedError(Code.INVALID, "That is no upload. Reload the page, and try again.")
    except RefusedError as error:
        refusal = error
    problem = Problem(code=refusal.code, reason=refusal.reason)
    return JsonResponse(problem.model_dump(), status=status_for(refusal))
