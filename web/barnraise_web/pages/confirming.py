"""Asking before a button does something that its user cannot simply take back."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render


def ask_first(
    request: HttpRequest, question: str, consequence: str, button: str, back: str, **fields: str
) -> HttpResponse:
    """The answer to a GET. Its button posts `fields` to the same address."""
    context = {
        "question": question,
        "consequence": consequence,
        "button": button,
        "back": back,
        "fields": fields,
    }
    return render(request, "pages/confirm.html", context)
