"""These messages give a device, or a scientist's terminal, a token of its own."""

from typing import Annotated, Literal

from pydantic import Field

from barnraise.protocol.messages import Message, Name

Purpose = Literal["device", "login"]
Token = Annotated[str, Field(pattern=r"^[!-~]{1,200}$")]


class NewDevice(Message):
    name: Name
    held: Token | None = Field(
        None,
        description="The machine's token for this site, if it has one. If that token is of the "
        "same account, it and its device stay. If it is of another account, they are revoked.",
    )


class LinkStart(NewDevice):
    purpose: Purpose


class LinkOffer(Message):
    """The offer's `token` starts to work once someone who is signed in enters `code` at `url`."""

    code: str
    token: str
    url: str
    expires_in_seconds: float
    poll_seconds: float


class LinkStatus(Message):
    confirmed: bool
    kept: bool = Field(
        False,
        description="Whether the `held` token stays in use, in which case the new one is void.",
    )


class DeviceToken(Message):
    token: Token


class Identity(Message):
    """An identity says whom a token stands for."""

    account: str
    kind: str = Field(description="The kind of token: api, link or device.")
    name: str
    credit: float
