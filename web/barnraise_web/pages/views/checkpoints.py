"""These views show a checkpoint for download, roll a run back to it, and fork from it."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from barnraise.protocol.limits import MAX_NAME_LENGTH
from barnraise_web.pages.forms.trust import ForkForm
from barnraise_web.pages.guards import SignedInRequest, public, signed_in
from barnraise_web.runs.models import Heal
from barnraise_web.runs.selectors.access import get_run
from barnraise_web.runs.selectors.heals import brought_back
from barnraise_web.runs.selectors.lineage import taint_of
from barnraise_web.runs.selectors.versions import get_checkpoint
from barnraise_web.runs.services import creating, heals

_LEAST_FORK_SHARE = 0.1


@public
def show(request: HttpRequest, run_id: int, number: int) -> HttpResponse:
    run = get_run(request.user, run_id)
    version = get_checkpoint(run, number)
    context = {
        "run": run,
        "version": version,
        "tokens": version.steps * run.plan.step_tokens,
        "taint": taint_of(version),
    }
    return render(request, "pages/run/checkpoint.html", context)


@signed_in("GET", "POST")
def roll_back(request: SignedInRequest, run_id: int, number: int) -> HttpResponse:
    run = get_run(request.user, run_id)
    heals.require_may_roll_back(request.user, run)
    version = get_checkpoint(run, number)
    if request.method == "POST":
        heals.roll_back(request.user, version)
        messages.success(request, f"The run is going back to {version}.")
        return redirect(run)
    steps = run.newest.position.spent - version.position.spent
    context = {
        "run": run,
        "version": version,
        "tokens": max(steps, 0) * run.plan.step_tokens,
        "taint": taint_of(version),
        "brought_back": brought_back(run, Heal(back_to=version)),
    }
    return render(request, "pages/heal/roll_back.html", context)


@signed_in("GET", "POST")
def fork(request: SignedInRequest, run_id: int, number: int) -> HttpResponse:
    run = get_run(request.user, run_id)
    creating.require_may_fork(request.user, run)
    version, plan = get_checkpoint(run, number), run.plan
    left = plan.tokens - version.position.spent * plan.step_tokens
    initial = {
        "name": f"{run.name}, from {version}"[-MAX_NAME_LENGTH:],
        "tokens": max(left, round(_LEAST_FORK_SHARE * plan.tokens)),
    }
    form = ForkForm(request, initial=initial)
    if form.is_valid():
        with form.showing_refusal():
            return redirect(creating.fork_run(request.user, version, **form.cleaned_data))
    context = {"run": run, "version": version, "form": form, "taint": taint_of(version)}
    return render(request, "pages/heal/fork.html", context, status=form.status)
