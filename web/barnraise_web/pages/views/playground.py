"""This module holds what a model's playground and a tree's playground have in common."""

from uuid import UUID

from django.db.models import QuerySet
from django.http import HttpRequest

from barnraise_web.infra.rates import Rate, client_address
from barnraise_web.pages.query import text_in
from barnraise_web.runs.models import Question

_QUESTIONS = Rate("questions", 120, 3_600)


def count_question(request: HttpRequest) -> None:
    _QUESTIONS.spend(request.user.pk or client_address(request))


def question_in(request: HttpRequest, among: QuerySet[Question]) -> Question | None:
    try:
        return among.filter(pk=UUID(text_in(request, "question"))).first()
    except ValueError:
        return None
