"""The lines that /contribute/ offers."""

from django.http import HttpRequest

from barnraise_web.infra.links import absolute_url


def install_lines(request: HttpRequest) -> dict[str, str]:
    site = absolute_url(request)
    return {
        "Linux and macOS": f"curl -fsSL {site}/install.py | python3 - {site}",
        "Windows": f"curl.exe -fsSL {site}/install.py | py - {site}",
    }
