"""Giving a device, or a scientist's terminal, a token of its own."""

from typing import Literal

from pydantic import Field

from barnraise.protocol.messages import Message, Name

Purpose = Literal["device", "login"]


class LinkStart(Message):
    purpose: Purpose
    name: Name


class LinkOffer(Message):
    """`token` starts to work once someone who is signed in enters `code` at `url`."""

    code: str
    token: str
    url: str
    expires_in_seconds: float
    poll_seconds: float


class LinkStatus(Message):
    confirmed: bool


class NewDevice(Message):
    name: Name


class DeviceToken(Message):
    token: str = Field(pattern=r"^[!-~]{1,200}$")


class Identity(Message):
    """Whom a token stands for."""

    account: str
    kind: str = Field(description="api, link or device")
    name: str
    credit: float
