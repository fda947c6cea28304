"""These views spend credit on a run, and give credit to a project."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from barnraise.coordination.credit import MAX_PRIORITY
from barnraise_web.credit import spending
from barnraise_web.credit.selectors import priorities, spendable, unused_on
from barnraise_web.pages.forms.credit import SpendingForm
from barnraise_web.pages.guards import SignedInRequest, signed_in
from barnraise_web.projects.selectors import can_manage, get_project, require_approved
from barnraise_web.runs.selectors.access import get_run


@signed_in("GET", "POST")
def raise_priority(request: SignedInRequest, run_id: int) -> HttpResponse:
    user, run = request.user, get_run(request.user, run_id)
    spending.require_wants_devices(run)
    form = SpendingForm(request)
    if form.is_valid():
        with form.showing_refusal():
            key, from_project = form.cleaned_data["key"], "from_project" in request.POST
            spending.raise_priority(user, run.pk, form.millicredits, key, from_project)
            messages.success(request, f"Spent {spending.in_credit(form.millicredits)} credit.")
            return redirect(request.path)
    context = {
        "run": run,
        "form": form,
        "priority": priorities([run.pk])[run.pk],
        "max_priority": MAX_PRIORITY,
        "unused": unused_on(run.pk),
        "price": spending.price_for(run),
        "own": spendable(account=user),
        "gifts": spendable(project=run.project) if can_manage(user, run.project) else 0,
    }
    return render(request, "pages/credit/priority.html", context, status=form.status)


@signed_in("GET", "POST")
def give(request: SignedInRequest, owner: str, slug: str) -> HttpResponse:
    project = get_project(request.user, owner, slug)
    require_approved(project)
    form = SpendingForm(request)
    if form.is_valid():
        with form.showing_refusal():
            spending.give(request.user, project, form.millicredits, form.cleaned_data["key"])
            amount = spending.in_credit(form.millicredits)
            messages.success(request, f"Gave {amount} credit to {project.name}.")
            return redirect(project)
    context = {"project": project, "form": form, "own": spendable(account=request.user)}
    return render(request, "pages/credit/give.html", context, status=form.status)
