"""Giving a browser's tab its token, with or without an account."""

from django.http import HttpRequest, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from barnraise.protocol.errors import RefusedError
from barnraise.protocol.messages import Problem
from barnraise_web.accounts import browsers, tabs
from barnraise_web.infra.rates import client_address
from barnraise_web.infra.statuses import status_for


@require_POST
@never_cache
def tab_device(request: HttpRequest) -> JsonResponse:
    account = request.user if request.user.is_authenticated else None
    key = browsers.key_of(request) or browsers.new_key()
    try:
        owner, token = tabs.open_tab(account, key, client_address(request))
    except RefusedError as refusal:
        problem = Problem(code=refusal.code, reason=refusal.reason)
        return JsonResponse(problem.model_dump(), status=status_for(refusal))
    response = JsonResponse({"token": token, "account": owner.shown_as})
    browsers.remember(response, key)
    return response
