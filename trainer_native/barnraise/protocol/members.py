"""These messages cover a project's members, invitations, settings and webhooks."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from barnraise.protocol.messages import Message, Name
from barnraise.protocol.resources import Description

MAX_ADDRESS_LENGTH = 254
MAX_HUB_TOKEN_LENGTH = 200

MemberRole = Literal["helper", "editor", "admin"]


class ProjectChange(Message):
    """This message changes a project's settings. What is left out stays as it is."""

    name: Name | None = None
    description: Description | None = None
    private: bool | None = None
    hub_token: str | None = Field(
        None,
        repr=False,
        description="The project's token for Hugging Face, which the site never gives back. An "
        "empty text removes it.",
    )


class MemberInfo(Message):
    account: str
    role: str = Field(
        description="The member's role in the project: helper, editor, admin or owner."
    )


class RoleChange(Message):
    role: MemberRole


class NewInvitation(Message):
    to: Annotated[
        str,
        StringConstraints(
            strip_whitespace=True, max_length=MAX_ADDRESS_LENGTH, pattern=r"^[^\x00-\x1f]+$"
        ),
    ] = Field(description="The account name or the email address of the person to invite.")
    role: MemberRole = "helper"


class InvitationInfo(Message):
    id: int
    project: str
    to: str
    role: str
    invited_by: str
    expires_at: datetime


class InvitationAnswer(Message):
    accept: bool


class NoticeData(Message):
    project: str = Field(description="The project's path, as owner/slug.")
    run: int | None = None
    name: str | None = Field(None, description="The run's name, if the notice is about a run.")
    version: int | None = None
    text: str
    url: str


class Notice(Message):
    """A notice is the body of a webhook's request."""

    type: str
    timestamp: datetime
    data: NoticeData
