"""These views draw a tree of experts, run its playground, and manage which experts join it."""

from typing import Any

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache

from barnraise_web.accounts.models import User
from barnraise_web.exports.folder import usage_of
from barnraise_web.inference.experts import asking, services
from barnraise_web.inference.experts.selectors import get_tree, in_view
from barnraise_web.inference.serving import paying
from barnraise_web.infra.links import absolute_url
from barnraise_web.pages.confirming import ask_first
from barnraise_web.pages.forms.models import ExpertForm, QuestionForm
from barnraise_web.pages.guards import SignedInRequest, public, public_form, signed_in
from barnraise_web.pages.returning import to_sign_in
from barnraise_web.pages.selectors.trees import TreeReport, candidates_for
from barnraise_web.pages.views.playground import count_question, question_in
from barnraise_web.pages.views.serving import ask_volunteers
from barnraise_web.runs.models import Question, Version
from barnraise_web.runs.selectors.access import get_run, visible_runs
from barnraise_web.runs.selectors.versions import get_checkpoint
from barnraise_web.runs.services import questions

_MOST_CANDIDATES = 200


@public_form
@never_cache
def show(request: HttpRequest, run_id: int) -> HttpResponse:
    if "volunteers" in request.POST and not request.user.is_authenticated:
        return to_sign_in(request)
    context = _context(request, run_id)
    report, tree, asked = context["report"], context["tree"], context["question"]
    again = {name: getattr(asked, name) for name in ("prompt", "system", "temperature") if asked}
    form = QuestionForm(request, tree.run, again)
    if form.is_valid():
        with form.showing_refusal():
            count_question(request)
            question = _ask(request, report, form.cleaned_data)
            return redirect(f"{tree.get_absolute_url()}?question={question.pk}")
    export = f"barnraise tree export {absolute_url(request, tree.get_absolute_url())} model"
    context |= {"form": form, "usage": usage_of(export), "may_serve": settings.PEERS}
    context["recipe"] = f'[model]\npretrained = "{tree}"\nlora = true'
    return render(request, "pages/tree/page.html", context, status=form.status)


@public
@never_cache
def live(request: HttpRequest, run_id: int) -> HttpResponse:
    return render(request, "pages/tree/live.html", _context(request, run_id))


@signed_in("POST")
def publish(request: SignedInRequest, run_id: int, number: int) -> HttpResponse:
    checkpoint = get_checkpoint(get_run(request.user, run_id), number)
    return redirect(services.publish(request.user, checkpoint))


@signed_in("POST")
def serve(request: SignedInRequest, run_id: int) -> HttpResponse:
    tree = get_tree(request.user, run_id)
    return redirect(services.set_served(request.user, tree, "stop" not in request.POST))


@signed_in("GET", "POST")
def attach(request: SignedInRequest, run_id: int) -> HttpResponse:
    tree = get_tree(request.user, run_id)
    runs = list(candidates_for(request.user, tree)[:_MOST_CANDIDATES])
    subjects = list(in_view(request.user, tree).values_list("subject", flat=True))
    form = ExpertForm(request, runs, subjects)
    if form.is_valid():
        with form.showing_refusal():
            services.attach(request.user, tree, form.expert())
            messages.success(request, "The site evaluates it, and then the tree's project decides.")
            return redirect(tree)
    context = {"tree": tree, "run": tree.run, "form": form, "runs": runs}
    return render(request, "pages/tree/attach.html", context, status=form.status)


@signed_in("POST")
def admit(request: SignedInRequest, run_id: int, expert_id: int) -> HttpResponse:
    expert = services.admit(request.user, tree := get_tree(request.user, run_id), expert_id)
    messages.success(request, f"The expert on {expert} now gets prompts.")
    return redirect(tree)


@signed_in("GET", "POST")
def remove(request: SignedInRequest, run_id: int, expert_id: int) -> HttpResponse:
    tree = get_tree(request.user, run_id)
    if request.method != "POST":
        return ask_first(
            request,
            f"Remove the expert on {services.removable(request.user, tree, expert_id)}?",
            "It gets no prompts, and any experts beneath it move up. Its run stays. To come back, "
            "it must be attached, evaluated and admitted again.",
            "Remove the expert",
            tree.get_absolute_url(),
        )
    expert = services.remove(request.user, tree, expert_id)
    run = expert.version.run_id
    messages.success(request, f"Removed {expert}. Its run, {run}, can be attached again.")
    return redirect(tree)


def _ask(request: HttpRequest, report: TreeReport, fields: dict[str, Any]) -> Question:
    if "volunteers" in request.POST and isinstance(request.user, User):
        paying.require_means(request.user, report.branches.tree.run)
        served = asking.services_for(report.branches, fields["prompt"])
        return ask_volunteers(request.user, list(served), **fields)
    expert = report.branches.way_for(fields["prompt"])[-1]
    return questions.ask(Version.objects.get(pk=expert.version), **fields)


def _context(request: HttpRequest, run_id: int) -> dict[str, Any]:
    tree = get_tree(request.user, run_id)
    seen = Question.objects.filter(version__run__in=visible_runs(request.user).values("pk"))
    question = question_in(request, seen)
    report = TreeReport(tree, request.user, question)
    return {"tree": tree, "run": tree.run, "report": report, "question": question}
