"""This module serves the routes for a project's members and invitations."""

from django.db.models import QuerySet
from django.urls import path
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from barnraise.protocol.members import (
    InvitationAnswer,
    InvitationInfo,
    MemberInfo,
    NewInvitation,
    RoleChange,
)
from barnraise.protocol.resources import Page
from barnraise_web.accounts.models import Token
from barnraise_web.api import access
from barnraise_web.api.bodies import Window, answer, answer_page, body_as, described
from barnraise_web.coordinator import access_changes
from barnraise_web.infra.links import absolute_url
from barnraise_web.projects import invitations
from barnraise_web.projects.members import members_of
from barnraise_web.projects.models import Invitation, Member, Role
from barnraise_web.projects.selectors import get_project, get_project_as


class Members(APIView):
    @described("list_members", Page[MemberInfo], query=Window)
    def get(self, request: Request, owner: str, slug: str) -> Response:
        """List the project's owner, and then its members by name. You must be a member."""
        project = get_project_as(access.person(request), owner, slug, Role.HELPER)
        people = [
            MemberInfo(account=owner, role=Role.OWNER),
            *map(_member_info, members_of(project)),
        ]
        return answer_page(request, lambda a, b: people[a:b])


class MemberDetail(APIView):
    @described("set_role", MemberInfo, body=RoleChange)
    def patch(self, request: Request, owner: str, slug: str, username: str) -> Response:
        """Change a member's role. You must be an admin, and your token needs the scope `admin`."""
        user = access.person(request, Token.Scope.ADMIN)
        project, role = get_project(user, owner, slug), Role(body_as(RoleChange, request).role)
        return answer(_member_info(access_changes.set_role(user, project, username, role)))

    @described("remove_member", MemberInfo)
    def delete(self, request: Request, owner: str, slug: str, username: str) -> Response:
        """Remove a member from the project, or leave it yourself.

        Only an admin can remove someone else. Either way, your token needs the scope `admin`.
        """
        user = access.person(request, Token.Scope.ADMIN)
        member = access_changes.remove_member(user, get_project(user, owner, slug), username)
        return answer(_member_info(member))


class ProjectInvitations(APIView):
    @described("list_invitations", Page[InvitationInfo], query=Window)
    def get(self, request: Request, owner: str, slug: str) -> Response:
        """List the project's invitations that await an answer.

        You must be an admin, and your token needs the scope `admin`.
        """
        project = get_project_as(access.person(request, Token.Scope.ADMIN), owner, slug, Role.ADMIN)
        return _page_of(request, invitations.waiting().filter(project=project))

    @described("invite", InvitationInfo, body=NewInvitation, status=201)
    def post(self, request: Request, owner: str, slug: str) -> Response:
        """Invite an account or an email address to the project.

        You must be an admin, and your token needs the scope `admin`.
        """
        user = access.person(request, Token.Scope.ADMIN)
        project, new = get_project(user, owner, slug), body_as(NewInvitation, request)
        invitation = invitations.invite(user, project, new, absolute_url(request))
        return answer(_invitation_info(invitation), 201)


class ProjectInvitation(APIView):
    @described("withdraw_invitation", InvitationInfo)
    def delete(self, request: Request, owner: str, slug: str, invitation_id: int) -> Response:
        """Withdraw an invitation. You must be an admin, and your token needs the scope `admin`."""
        user = access.person(request, Token.Scope.ADMIN)
        invitation = invitations.withdraw(user, get_project(user, owner, slug), invitation_id)
        return answer(_invitation_info(invitation))


class OwnInvitations(APIView):
    @described("list_own_invitations", Page[InvitationInfo], query=Window)
    def get(self, request: Request) -> Response:
        """List the invitations to your account, or to an email address that you have confirmed."""
        return _page_of(request, invitations.invitations_to(access.person(request)))


class OwnInvitation(APIView):
    @described("answer_invitation", InvitationInfo, body=InvitationAnswer)
    def post(self, request: Request, invitation_id: int) -> Response:
        """Accept or decline an invitation. Your token needs the scope `admin`."""
        user = access.person(request, Token.Scope.ADMIN)
        invitation = invitations.get_invitation(user, invitation_id)
        invitations.answer(user, invitation, body_as(InvitationAnswer, request).accept)
        return answer(_invitation_info(invitation))


def _page_of(request: Request, found: QuerySet[Invitation]) -> Response:
    return answer_page(request, lambda a, b: [_invitation_info(row) for row in found[a:b]])


def _member_info(member: Member) -> MemberInfo:
    return MemberInfo(account=member.account.username, role=member.role)


def _invitation_info(invitation: Invitation) -> InvitationInfo:
    return InvitationInfo(
        id=invitation.pk,
        project=invitation.project.path,
        to=str(invitation),
        role=invitation.role,
        invited_by=invitation.invited_by.username,
        expires_at=invitation.expires_at,
    )


_PROJECT = "projects/<str:owner>/<str:slug>/"
routes = [
    path(_PROJECT + "members/", Members.as_view()),
    path(_PROJECT + "members/<str:username>/", MemberDetail.as_view()),
    path(_PROJECT + "invitations/", ProjectInvitations.as_view()),
    path(_PROJECT + "invitations/<int:invitation_id>/", ProjectInvitation.as_view()),
    path("invitations/", OwnInvitations.as_view()),
    path("invitations/<int:invitation_id>/", OwnInvitation.as_view()),
]
