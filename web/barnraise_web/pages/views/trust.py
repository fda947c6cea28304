"""These views show a run's audits and verdicts, take appeals, and set who may help the run."""

from django.contrib import messages
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache

from barnraise.coordination.credit import MILLICREDITS
from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts.browsers import guest_of
from barnraise_web.accounts.models import User
from barnraise_web.audits.models import Verdict
from barnraise_web.audits.services import verdicts
from barnraise_web.pages.forms.trust import AccessForm, StatementForm, explain_access
from barnraise_web.pages.guards import SignedInRequest, public, public_form, signed_in
from barnraise_web.pages.query import number_in, page_of
from barnraise_web.pages.returning import to_sign_in
from barnraise_web.pages.selectors.trust import TrustReport
from barnraise_web.projects.selectors import can_manage, require_manager, require_operator
from barnraise_web.runs.selectors.access import get_run, visible_runs
from barnraise_web.runs.services import oversight

_AUDITS_PER_PAGE = 20


@public
def show(request: HttpRequest, run_id: int) -> HttpResponse:
    run = get_run(request.user, run_id)
    if not run.has_checkpoints:
        return redirect(run)
    trust = TrustReport(run)
    number = number_in(request, "version")
    context = {
        "run": run,
        "trust": trust,
        "manager": can_manage(request.user, run.project),
        "page": page_of(request, trust.audits, _AUDITS_PER_PAGE),
        "number": number,
        "touches": trust.updates_in(number) if number else [],
    }
    return render(request, "pages/trust/page.html", context)


@signed_in("GET", "POST")
def access(request: SignedInRequest, run_id: int) -> HttpResponse:
    run = get_run(request.user, run_id)
    require_manager(request.user, run.project)
    oversight.require_own_access(run)
    if name := request.POST.get("readmit"):
        for account in run.barred.filter(shown_as=name):
            oversight.readmit(request.user, run.pk, account.username)
        return redirect(request.path)
    form = AccessForm(request, initial={"access": run.access})
    explain_access(form, run.project)
    if form.is_valid():
        if form.has_changed():
            oversight.set_access(request.user, run.pk, form.cleaned_data["access"])
        return redirect("pages:trust", run.pk)
    return render(
        request, "pages/trust/access.html", {"run": run, "form": form}, status=form.status
    )


@public
def verdict(request: HttpRequest, verdict_id: int) -> HttpResponse:
    found = _get_verdict(request, verdict_id)
    own = found.account in _identities(request)
    context = {
        "verdict": found,
        "run": visible_runs(request.user).filter(audits__verdicts=found).first(),
        "own": own,
        "party": own or request.user.is_staff,
        "forfeited": sum(found.forfeits.values_list("millicredits", flat=True)) / MILLICREDITS,
    }
    return render(request, "pages/trust/verdict.html", context)


@never_cache
@public_form
def appeal(request: HttpRequest, verdict_id: int) -> HttpResponse:
    """Take an appeal against a verdict. A guest need not sign up, as its browser speaks for it."""
    guest = guest_of(request)
    if guest and guest.verdicts.filter(pk=verdict_id).exists():
        appellant = guest
    elif request.user.is_authenticated:
        appellant = request.user
    else:
        return to_sign_in(request)
    found = _get_verdict(request, verdict_id)
    verdicts.require_appellant(appellant, found)
    form = StatementForm(
        request, "What happened? Name the hardware, and anything unusual about it."
    )
    if form.is_valid():
        verdicts.appeal(appellant, found, form.cleaned_data["text"])
        messages.success(request, "The operator has your appeal. The answer will appear here.")
        return redirect(found)
    context = {"form": form, "title": "Appeal", "about": found, "back": found.get_absolute_url()}
    return render(request, "pages/trust/statement.html", context, status=form.status)


@signed_in("GET", "POST")
def decide(request: SignedInRequest, verdict_id: int) -> HttpResponse:
    found = _get_verdict(request, verdict_id)
    require_operator(request.user)
    form = StatementForm(request, "Your reason, which the volunteer will read")
    if form.is_valid():
        verdicts.decide(request.user, found, form.cleaned_data["text"], "reverse" in request.POST)
        return redirect(found)
    context = {"form": form, "verdict": found}
    return render(request, "pages/trust/decide.html", context, status=form.status)


def _identities(request: HttpRequest) -> list[User]:
    """Return the account that is signed in and the browser's guest, whichever of them exist."""
    return [who for who in (request.user, guest_of(request)) if isinstance(who, User)]


def _get_verdict(request: HttpRequest, verdict_id: int) -> Verdict:
    seen = Q(audit__run__in=visible_runs(request.user)) | Q(account__in=_identities(request))
    # A ban can outlive its run, and operators must still answer its appeal.
    if found := Verdict.objects.filter(
        Q() if request.user.is_staff else seen, pk=verdict_id
    ).first():
        return found
    raise RefusedError(Code.NOT_FOUND, f"There is no verdict {verdict_id} on this site.")
