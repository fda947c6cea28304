"""Absolute addresses of this site."""

from django.conf import settings
from django.http import HttpRequest


def absolute_url(request: HttpRequest, path: str = "") -> str:
    """By the operator's public address if there is one, and otherwise as the caller reached us."""
    return f"{settings.PUBLIC_URL or request.build_absolute_uri('/').rstrip('/')}{path}"
