"""This module has volunteers serve a checkpoint, and sends them the playground's prompts."""

from django.contrib import messages
from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import redirect

from barnraise_web.accounts.models import User
from barnraise_web.inference.serving import answers, offering, paying, texts
from barnraise_web.inference.serving.models import Service
from barnraise_web.inference.serving.spelling_child import Said
from barnraise_web.pages.guards import SignedInRequest, signed_in
from barnraise_web.runs.models import Question
from barnraise_web.runs.selectors.access import get_run
from barnraise_web.runs.selectors.prompts import ANSWER_TOKENS
from barnraise_web.runs.selectors.versions import get_checkpoint


@signed_in("POST")
def steer(request: SignedInRequest, run_id: int, number: int) -> HttpResponse:
    checkpoint = get_checkpoint(run := get_run(request.user, run_id), number)
    if "stop" in request.POST:
        offering.withdraw(request.user, run.pk)
        messages.success(request, "The model is no longer served.")
    else:
        offering.offer(request.user, checkpoint, compressed=True)
        messages.success(request, f"Devices with nothing to train will now serve {checkpoint}.")
    return redirect(f"{run.get_absolute_url()}model/?version={number}")


def ask_volunteers(
    user: User, services: list[Service], prompt: str, temperature: float, system: str = ""
) -> Question:
    run = services[0].run
    turns = [Said(role="system", content=system)] * bool(system)
    asked = [*turns, Said(role="user", content=prompt)] if run.plan.kind == "chat" else prompt
    paying.require_means(user, services[-1].run)
    tokens, drawing = texts.spell(run, asked), texts.drawing_for(run, temperature)
    with transaction.atomic():
        question = services[0].version.questions.create(
            prompt=prompt, system=system, temperature=temperature
        )
        answers.ask(user, services, tokens, ANSWER_TOKENS, drawing, question)
    return question
