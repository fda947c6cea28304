"""This module shows the code that `link` and `login` ask a user to confirm in a browser."""

import secrets
import socket
from typing import Annotated

import typer
from pydantic import TypeAdapter, ValidationError

from barnraise.client.linking import token_by_code
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.limits import MAX_NAME_LENGTH
from barnraise.protocol.linking import LinkOffer, LinkStart, Purpose
from barnraise.protocol.messages import Name
from barnraise.protocol.wording import printable

SiteUrl = Annotated[str, typer.Argument(help="The site's address.", show_default=False)]


def terminal_name() -> str:
    """Return the host name as the name of a login's token, which only its owner sees."""
    return _checked(socket.gethostname()[:MAX_NAME_LENGTH] or "computer")


def device_name(chosen: str | None) -> str:
    """Return the chosen name for a device, or else a random one.

    A device's name is public, and a host name often says who owns the machine, or where it is.
    """
    return _checked(f"device-{secrets.token_hex(2)}" if chosen is None else chosen)


def _checked(name: str) -> str:
    try:
        return TypeAdapter[str](Name).validate_python(name)
    except ValidationError:
        raise BarnraiseError(
            f"--name must be one line of 1 to {MAX_NAME_LENGTH} characters."
        ) from None


def token_from_browser(url: str, purpose: Purpose, name: str, held: str | None = None) -> str:
    return token_by_code(url, LinkStart(purpose=purpose, name=name, held=held), _show)


def _show(offer: LinkOffer) -> None:
    print(printable(f"Your code is {offer.code}\nConfirm it at {offer.url}\nWaiting..."))
