"""These views manage a project's members and invitations."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.members import NewInvitation
from barnraise_web.coordinator import access_changes
from barnraise_web.infra.links import absolute_url
from barnraise_web.pages.forms.projects import InvitationForm, RoleForm
from barnraise_web.pages.guards import SignedInRequest, signed_in
from barnraise_web.pages.query import page_of
from barnraise_web.projects import invitations
from barnraise_web.projects.members import members_of
from barnraise_web.projects.models import MEMBER_ROLES, Action, Invitation, Project, Role
from barnraise_web.projects.selectors import get_project, get_project_as, has_role, role_of
from barnraise_web.runs.notices.subscriptions import subscribe

_ACTIONS_PER_PAGE = 20


@signed_in("GET")
def show(request: SignedInRequest, owner: str, slug: str) -> HttpResponse:
    project = get_project_as(request.user, owner, slug, Role.HELPER)
    log = Action.objects.filter(project=project, run_number=None, operators_only=False)
    context = {
        "project": project,
        "role": role_of(request.user, project),
        "admin": has_role(request.user, project, Role.ADMIN),
        "roles": MEMBER_ROLES,
        "members": members_of(project),
        "invitations": invitations.waiting().filter(project=project),
        "subscribed": project.subscriptions.filter(account=request.user).exists(),
        "page": page_of(request, log.select_related("actor"), _ACTIONS_PER_PAGE),
    }
    return render(request, "pages/project/members.html", context)


@signed_in("GET", "POST")
def invite(request: SignedInRequest, owner: str, slug: str) -> HttpResponse:
    project, form = get_project_as(request.user, owner, slug, Role.ADMIN), InvitationForm(request)
    if form.is_valid():
        with form.showing_refusal():
            new = NewInvitation(**form.cleaned_data)
            invitation = invitations.invite(request.user, project, new, absolute_url(request))
            messages.success(request, f"Invited {invitation}.")
            return redirect(_members_page(project))
    context = {"form": form, "title": "Invite", "about": project, "back": _members_page(project)}
    return render(request, "pages/trust/statement.html", context, status=form.status)


@signed_in("POST")
def withdraw(request: SignedInRequest, owner: str, slug: str, invitation_id: str) -> HttpResponse:
    project = get_project(request.user, owner, slug)
    invitations.withdraw(request.user, project, int(invitation_id))
    return redirect(_members_page(project))


@signed_in("POST")
def set_role(request: SignedInRequest, owner: str, slug: str, username: str) -> HttpResponse:
    project, form = get_project_as(request.user, owner, slug, Role.ADMIN), RoleForm(request)
    if not form.is_valid():
        raise RefusedError(Code.INVALID, "A role is helper, editor or admin.")
    if role := form.changes().get("role"):
        member = access_changes.set_role(request.user, project, username, Role(role))
        messages.success(request, f"The role of {member} is now {member.role}.")
    return redirect(_members_page(project))


@signed_in("GET", "POST")
def remove(request: SignedInRequest, owner: str, slug: str, username: str) -> HttpResponse:
    leaving = username == request.user.username
    project = get_project_as(request.user, owner, slug, Role.HELPER if leaving else Role.ADMIN)
    if request.method != "POST":
        context = {"project": project, "username": username, "leaving": leaving}
        return render(request, "pages/project/remove_member.html", context)
    member = access_changes.remove_member(request.user, project, username)
    messages.success(request, f"You have left {project}." if leaving else f"Removed {member}.")
    return redirect("pages:dashboard" if leaving else _members_page(project))


@signed_in("POST")
def set_mail(request: SignedInRequest, owner: str, slug: str) -> HttpResponse:
    project = get_project(request.user, owner, slug)
    subscribe(request.user, project, "wanted" in request.POST)
    return redirect(_members_page(project))


@signed_in("GET", "POST")
def follow_link(request: SignedInRequest, key: str) -> HttpResponse:
    """Show the invitation behind a link. Only a POST answers it, as mail scanners open links."""
    invitation = invitations.follow_link(request.user, key)
    if request.method != "POST":
        return render(request, "pages/project/invitation.html", {"invitation": invitation})
    return _answer(request, invitation)


@signed_in("POST")
def answer(request: SignedInRequest, invitation_id: int) -> HttpResponse:
    return _answer(request, invitations.get_invitation(request.user, invitation_id))


def _answer(request: SignedInRequest, invitation: Invitation) -> HttpResponse:
    invitations.answer(request.user, invitation, accept := "accept" in request.POST)
    messages.success(request, "You have joined." if accept else "You have declined.")
    return redirect(invitation.project if accept else "pages:dashboard")


def _members_page(project: Project) -> str:
    return f"{project.get_absolute_url()}members/"
