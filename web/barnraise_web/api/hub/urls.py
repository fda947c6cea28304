"""This module serves the hub's routes.

A caller's token must be an API token of this site. A token of the real hub counts as none.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from http import HTTPStatus

from django.contrib.auth.models import AnonymousUser
from django.http import HttpRequest, HttpResponseBase, JsonResponse
from django.urls import re_path
from django.views.decorators.http import require_safe

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts.tokens import bearer_of, is_api_token
from barnraise_web.api.hub.revisions import checkpoint_at, commit_of, replayed_at
from barnraise_web.exports.card import Card
from barnraise_web.exports.folder import contents_of, folder_of
from barnraise_web.infra.downloads import Content, download
from barnraise_web.infra.links import absolute_url
from barnraise_web.projects.selectors import get_project

_REPOSITORY = r"(?P<owner>[\w.-]{1,40})/(?P<slug>[\w-]{1,60})"
_REVISION = r"(?P<revision>[^/]{1,100})"
_RETRY_SECONDS = 10


@dataclass(frozen=True)
class _Repository:
    name: str
    commit: str
    files: dict[str, Content]


def _in_repository(
    view: Callable[[HttpRequest, _Repository, str], HttpResponseBase | None],
) -> Callable[..., HttpResponseBase]:
    """Wrap a view so that it gets the repository that was asked for, and the path within it.

    The view returns None if nothing is at that path.
    """

    @require_safe
    def answer(
        request: HttpRequest, owner: str, slug: str, revision: str = "main", path: str = ""
    ) -> HttpResponseBase:
        bearer = bearer_of(request.headers.get("Authorization", ""))
        request.auth = bearer  # type: ignore[attr-defined]  # As in the API, for counting traffic.
        visitor = bearer.owner if bearer and is_api_token(bearer) else AnonymousUser()
        missing = "RepoNotFound"
        try:
            project = get_project(visitor, owner, slug)
            missing = "RevisionNotFound"
            version = checkpoint_at(visitor, project, revision)
            card = Card(version, absolute_url(request))
            replayed = replayed_at(revision, version, card.shares.replayed)
            card.shares = replace(card.shares, replayed=replayed)
            files = contents_of(version.run, folder_of(card))
        except RefusedError as refusal:
            return _error(missing, refusal)
        repository = _Repository(project.path, commit_of(version, replayed), files)
        response = view(request, repository, path) or _error(
            "EntryNotFound", RefusedError(Code.NOT_FOUND, "The model has no such file.")
        )
        response["X-Repo-Commit"] = repository.commit
        return response

    return answer


def _error(code: str, refusal: RefusedError) -> JsonResponse:
    body = {"error": refusal.reason}
    if refusal.code == Code.NOT_READY:  # Clients try this status again by themselves.
        headers = {"Retry-After": str(_RETRY_SECONDS)}
        return JsonResponse(body, status=HTTPStatus.SERVICE_UNAVAILABLE, headers=headers)
    return JsonResponse(body, status=HTTPStatus.NOT_FOUND, headers={"X-Error-Code": code})


@_in_repository
def _file(request: HttpRequest, repository: _Repository, path: str) -> HttpResponseBase | None:
    content = repository.files.get(path)
    return download(request, content, path.rpartition("/")[2]) if content else None


@_in_repository
def _info(request: HttpRequest, repository: _Repository, path: str) -> JsonResponse:
    files = [{"rfilename": name, "size": file.size} for name, file in repository.files.items()]
    return JsonResponse({"id": repository.name, "sha": repository.commit, "siblings": files})


@_in_repository
def _tree(request: HttpRequest, repository: _Repository, path: str) -> JsonResponse | None:
    prefix, entries = f"{path}/" if path else "", dict[str, dict[str, object]]()
    recursive = request.GET.get("recursive", "").lower() in ("true", "1")
    for name, file in repository.files.items():
        if name.startswith(prefix):
            folder, within, _ = name.removeprefix(prefix).partition("/")
            if within:
                entries[prefix + folder] = {"type": "directory", "oid": repository.commit}
            if recursive or not within:
                entries[name] = {"type": "file", "oid": file.tag, "size": file.size}
    listing = [{"path": name} | entry for name, entry in entries.items()]
    return JsonResponse(listing, safe=False) if listing else None


app_name = "hub"
urlpatterns = [
    re_path(rf"^{_REPOSITORY}/resolve/{_REVISION}/(?P<path>.{{1,200}})\Z", _file),
    re_path(rf"^api/models/{_REPOSITORY}(?:/revision/{_REVISION})?\Z", _info),
    re_path(rf"^api/models/{_REPOSITORY}/tree/{_REVISION}(?:/(?P<path>.{{0,200}}))?\Z", _tree),
]
