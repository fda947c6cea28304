"""The part that `link` and `login` share: a code to confirm in a browser."""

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


def machine_name(chosen: str | None = None) -> str:
    default = socket.gethostname()[:MAX_NAME_LENGTH] or "computer"
    try:
        return TypeAdapter[str](Name).validate_python(default if chosen is None else chosen)
    except ValidationError:
        raise BarnraiseError(
            f"--name must be one line of 1 to {MAX_NAME_LENGTH} characters."
        ) from None


def token_from_browser(url: str, purpose: Purpose, name: str) -> str:
    return token_by_code(url, LinkStart(purpose=purpose, name=name), _show)


def _show(offer: LinkOffer) -> None:
    print(printable(f"Your code is {offer.code}\nConfirm it at {offer.url}\nWaiting..."))
