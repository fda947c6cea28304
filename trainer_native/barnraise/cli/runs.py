"""This module reads how a command names a run, and finds the run's site."""

import re
from typing import Annotated

import typer

from barnraise.client import BarnraiseError, Client
from barnraise.client.addresses import site_url
from barnraise.client.credentials import find_credentials, require_credentials
from barnraise.client.linking import identity_of

RunName = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's number, or its page's address.")
]
Checkpoint = Annotated[
    int | None, typer.Option(min=0, help="A checkpoint's number. By default, the newest.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def parse_run(run: str) -> tuple[str | None, int]:
    """Return the site's address, or None if it was not given, and the run's number."""
    if re.fullmatch(r"[0-9]{1,18}", run):
        return None, int(run)
    if page := re.fullmatch(r"(.+)/runs/([0-9]{1,18})(/trust|/model|/tree)?/?([?#].*)?", run):
        return site_url(page[1]), int(page[2])
    raise BarnraiseError(f"{run!r} is not a run. Give its number, or its page's address.")


def locate(run: str) -> tuple[Client, int]:
    """Return a client for the run's site, and the run's number.

    The client gets the stored token only if the token is that site's.
    """
    url, token, number = site_of(run)
    return Client(url, token), number


def site_of(run: str) -> tuple[str, str | None, int]:
    """Return the address of the run's site, any token for that site, and the run's number."""
    url, number = parse_run(run)
    if not url:
        login = require_credentials("login")
        return login.url, login.token, number
    stored = find_credentials("login")
    return (
        url,
        stored.token if stored and stored.url == url and identity_of(stored) else None,
        number,
    )
