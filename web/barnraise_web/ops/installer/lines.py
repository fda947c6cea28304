"""This module writes the install commands that /contribute/ offers."""

from django.http import HttpRequest

from barnraise_web.infra.links import absolute_url


def install_lines(request: HttpRequest) -> dict[str, str]:
    site = absolute_url(request)
    return {
        "Linux and macOS": f"curl -fsSL {site}/install.sh | sh",
        "Windows, in PowerShell": f"irm {site}/install.ps1 | iex",
    }
