"""This module serves /v1/models, /v1/completions and /v1/chat/completions."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from functools import wraps
from http import HTTPStatus
from typing import TypeVar

from django.db.models import Q
from django.http import HttpRequest, HttpResponseBase, JsonResponse, StreamingHttpResponse
from django.urls import path, re_path
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST, require_safe
from pydantic import ValidationError

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.trees import tree_in
from barnraise_web.accounts.models import Token, User
from barnraise_web.accounts.tokens import is_api_token, require_bearer, require_scope
from barnraise_web.api.completions import shapes
from barnraise_web.api.completions.following import follow
from barnraise_web.api.completions.requests import Asking, Chatting, Completing
from barnraise_web.inference.experts.asking import services_for
from barnraise_web.inference.experts.models import Tree
from barnraise_web.inference.experts.selectors import Branches, get_tree, visible_trees
from barnraise_web.inference.serving import answers, paying, texts
from barnraise_web.inference.serving.hosting import note_demand
from barnraise_web.inference.serving.models import Service
from barnraise_web.inference.serving.selectors import require_ready, service_named, visible_services
from barnraise_web.inference.serving.spelling_child import Said
from barnraise_web.infra.handler import Promised
from barnraise_web.infra.rates import Rate
from barnraise_web.infra.statuses import status_for

Parsed = TypeVar("Parsed", bound=Asking)
View = Callable[..., HttpResponseBase]

_PROMPTS = Rate("prompts", 600, 600)
_USUAL_CHAT_TOKENS = 512
_MOST_LISTED = 1_000
_NOTICE = "Volunteers' devices write the answers, and can read prompts and answers."


def _refusing(view: View) -> View:
    @wraps(view)
    def answer(request: HttpRequest, **named: str) -> HttpResponseBase:
        try:
            response = view(request, **named)
        except RefusedError as refusal:
            status = status_for(refusal)
            response = JsonResponse(
                shapes.error(refusal.code, refusal.reason, status), status=status
            )
        response["Barnraise-Notice"] = _NOTICE
        return response

    return csrf_exempt(answer)


@_refusing
@require_safe
def list_models(request: HttpRequest) -> HttpResponseBase:
    user = _caller(request, Token.Scope.READ)
    trees = visible_trees(user).filter(served=True)[:_MOST_LISTED]
    services = visible_services(user).filter(Q(expert_of=None) | Q(for_tree=False))[:_MOST_LISTED]
    models: list[Service | Tree] = [*trees, *services]
    return JsonResponse({"object": "list", "data": list(map(_entry, models))})


@_refusing
@require_safe
def get_model(request: HttpRequest, name: str) -> HttpResponseBase:
    user, tree = _caller(request, Token.Scope.READ), tree_in(name)
    return JsonResponse(_entry(service_named(user, name) if tree is None else get_tree(user, tree)))


@_refusing
@require_POST
def complete(request: HttpRequest) -> HttpResponseBase:
    user, asked = _caller(request, Token.Scope.WRITE), _parse(Completing, request)
    return _answer(user, asked, asked.prompt, asked.max_tokens)


@_refusing
@require_POST
def chat(request: HttpRequest) -> HttpResponseBase:
    user, asked = _caller(request, Token.Scope.WRITE), _parse(Chatting, request)
    most = asked.max_completion_tokens or asked.max_tokens or _USUAL_CHAT_TOKENS
    return _answer(user, asked, [turn.said for turn in asked.messages], most)


@_refusing
def unknown(request: HttpRequest) -> HttpResponseBase:
    routes = "/v1/models, /v1/completions and /v1/chat/completions"
    raise RefusedError(Code.NOT_FOUND, f"There is no such route. This site has {routes}.")


def _answer(
    user: User, asked: Asking, said: str | list[Said], most: int | None
) -> HttpResponseBase:
    ways = _services_for(user, asked.model, said)
    run = (services := list(ways))[0].run
    drawing = texts.drawing_for(run, asked.temperature, asked.top_p, asked.seed)
    answer = answers.ask(user, services, texts.spell(run, said), most, drawing)
    bylines = {service.run_id: shapes.byline(service, way) for service, way in ways.items()}
    shaper = shapes.Shaper(answer, isinstance(asked, Chatting), bylines)
    if not asked.stream:
        return Promised(lambda: _whole(shaper, asked))
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingHttpResponse(_events(shaper, asked), "text/event-stream", headers=headers)


def _services_for(user: User, name: str, said: str | list[Said]) -> dict[Service, list[str]]:
    """Return the services that may answer the prompt, with the first choice first.

    In a tree, each service maps to the names on the way to it. A chat is routed by what its user
    said last.
    """
    _PROMPTS.spend(user.pk)
    if (tree := tree_in(name)) is None:
        note_demand(service := service_named(user, name))
        require_ready(service)
        paying.require_means(user, service.run)
        return {service: []}
    branches = Branches(get_tree(user, tree), user)
    paying.require_means(user, branches.tree.run)
    asked = [said] if isinstance(said, str) else [s.content for s in said if s.role == "user"]
    nodes = services_for(branches, "".join(asked[-1:]))
    return {service: [each.name for each in node.way] for service, node in nodes.items()}


async def _whole(shaper: shapes.Shaper, asked: Asking) -> tuple[int, shapes.Json]:
    additions = [addition async for addition in follow(shaper.answer, asked.stop)]
    if additions[-1].ending == "failure":
        return HTTPStatus.SERVICE_UNAVAILABLE, _failure()
    return HTTPStatus.OK, shaper.whole("".join(each.text for each in additions), additions[-1])


async def _events(shaper: shapes.Shaper, asked: Asking) -> AsyncIterator[str]:
    is_first = True
    async with aclosing(follow(shaper.answer, asked.stop)) as additions:
        async for addition in additions:
            if addition.ending == "failure":
                yield _event(_failure())
                return
            yield _event(shaper.piece(addition, is_first))
            is_first = False
            if addition.ending and asked.stream_options.include_usage:
                yield _event(shaper.count(addition))
    yield "data: [DONE]\n\n"


def _event(body: shapes.Json) -> str:
    return f"data: {json.dumps(body)}\n\n"


def _failure() -> shapes.Json:
    return shapes.error(Code.OVERLOADED, answers.FAILURE, HTTPStatus.SERVICE_UNAVAILABLE)


def _entry(model: Service | Tree) -> shapes.Json:
    return {
        "id": str(model),
        "object": "model",
        "created": int(model.created_at.timestamp()),
        "owned_by": model.run.project.owner.username,
    }


def _caller(request: HttpRequest, scope: Token.Scope) -> User:
    token = require_bearer(request.headers.get("Authorization", ""))
    if not (isinstance(token, Token) and is_api_token(token)):
        raise RefusedError(Code.FORBIDDEN, "This needs an API token. Make one on your dashboard.")
    require_scope(token, scope)
    return token.owner


def _parse(kind: type[Parsed], request: HttpRequest) -> Parsed:
    try:
        return kind.model_validate_json(request.body)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"][:3])) or "body"
        raise RefusedError(Code.INVALID, f"{where}: {first['msg']}.") from None


urlpatterns = [
    path("models", list_models),
    path("models/<path:name>", get_model),
    path("completions", complete),
    path("chat/completions", chat),
    re_path("", unknown),
]
