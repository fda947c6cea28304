"""This module sets the content security policy, which limits what a browser loads and runs."""

from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponseBase

HEADER = "Content-Security-Policy"

Handler = Callable[[HttpRequest], HttpResponseBase]


def policy(wasm: bool = False, leaves_by_form: bool = False) -> str:
    ours = f"'self' {settings.STORAGE_ORIGIN}".strip()
    rules = {
        "default-src": "'none'",
        "script-src": "'self' 'wasm-unsafe-eval'" if wasm else "'self'",
        "style-src": "'self'",
        "img-src": "'self' data:",  # Two-factor's QR code, and previews of pictures.
        "connect-src": ours,
        "worker-src": "'self'",
        "base-uri": "'none'",
        "frame-ancestors": "'none'",
    }
    if not leaves_by_form:
        rules["form-action"] = ours
    return "; ".join(f"{name} {sources}" for name, sources in rules.items())


def middleware(respond: Handler) -> Handler:
    def answer(request: HttpRequest) -> HttpResponseBase:
        response, route = respond(request), request.resolver_match
        # Browsers hold a form's redirects to the policy too, and a provider may make any number.
        to_provider = bool(route and route.url_name == "openid_connect_login")
        response.setdefault(HEADER, policy(leaves_by_form=to_provider))
        return response

    return answer


ISOLATING_HEADERS = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
    HEADER: policy(wasm=True),
}
"""These headers go with the page on which a tab trains, and with its workers' scripts.

Browsers give threads shared memory only if the page and its workers load nothing from other
origins. A worker obeys the policy that comes with its own script, not its page's.
"""
