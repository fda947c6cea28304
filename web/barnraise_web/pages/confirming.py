"""This module asks for confirmation before an action that cannot simply be taken back."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render


def ask_first(
    request: HttpRequest, question: str, consequence: str, button: str, back: str, **fields: str
) -> HttpResponse:
    """Answer a GET with a confirmation page, whose button posts `fields` to the same address."""
    context = {
        "question": question,
        "consequence": consequence,
        "button": button,
        "back": back,
        "fields": fields,
    }
    return render(request, "pages/confirm.html", context)
