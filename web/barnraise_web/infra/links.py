"""This module builds absolute addresses of this site."""

from django.conf import settings
from django.http import HttpRequest


def absolute_url(request: HttpRequest, path: str = "") -> str:
    """Return a path's absolute URL.

    It has the operator's public address if there is one, and otherwise the address that the caller
    used.
    """
    return f"{settings.PUBLIC_URL or request.build_absolute_uri('/').rstrip('/')}{path}"
