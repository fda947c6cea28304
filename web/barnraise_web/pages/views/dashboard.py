"""The dashboard shows a person's projects, credit, devices and tokens."""

from django.http import HttpResponse
from django.shortcuts import render

from barnraise_web.audits.selectors import open_appeals
from barnraise_web.pages.guards import SignedInRequest, signed_in
from barnraise_web.pages.selectors.showcase import project_cards
from barnraise_web.pages.views.devices import list_context
from barnraise_web.projects.invitations import invitations_to
from barnraise_web.projects.models import Project, Report
from barnraise_web.projects.quotas import storage_quota, storage_used
from barnraise_web.projects.selectors import projects_of

_VERDICTS = 5
_INVITATIONS = 20


@signed_in("GET")
def show(request: SignedInRequest) -> HttpResponse:
    user = request.user
    pending = Project.objects.filter(status=Project.Status.PENDING, deleted_at=None)
    reports = Report.objects.filter(closed_at=None)
    verdicts = user.verdicts.filter(reversed=False).select_related("device__owner", "project")
    context = {
        "projects": project_cards(user).filter(pk__in=projects_of(user.pk)),
        "invitations": invitations_to(user)[:_INVITATIONS],
        "owns_projects": user.projects.filter(deleted_at=None).exists(),
        "used": storage_used(user),
        "quota": storage_quota(user),
        "tokens": user.tokens.select_related("for_team__team").order_by("-pk"),
        "unconfirmed": user.devices.filter(unconfirmed=True, revoked_at=None).exists(),
        "verdicts": verdicts[:_VERDICTS],
        "awaiting_oversight": open_appeals().count() + reports.count() if user.is_staff else 0,
        "awaiting_approval": pending.count() if user.is_staff else 0,
    }
    return render(request, "pages/dashboard.html", context | list_context(request, user))
