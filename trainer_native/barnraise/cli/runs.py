"""How commands name a run, and find its site."""

import re
from typing import Annotated

import typer

from barnraise.client import BarnraiseError, Client
from barnraise.client.addresses import site_url
from barnraise.client.credentials import find_credentials
from barnraise.client.linking import is_valid

RunName = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's number, or its page's address.")
]
Checkpoint = Annotated[
    int | None, typer.Option(min=0, help="A checkpoint's number. By default, the newest.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def parse_run(run: str) -> tuple[str | None, int]:
    """The site, if that was given, and the run's number."""
    if re.fullmatch(r"[0-9]{1,18}", run):
        return None, int(run)
    if page := re.fullmatch(r"(.+)/runs/([0-9]{1,18})(/trust|/model)?/?([?#].*)?", run):
        return site_url(page[1]), int(page[2])
    raise BarnraiseError(f"{run!r} is not a run. Give its number, or its page's address.")


def locate(run: str) -> tuple[Client, int]:
    """A client for the run's site, with the stored token only if it is that site's."""
    url, number = parse_run(run)
    if not url:
        return Client.from_login(), number
    stored = find_credentials("login")
    if stored and stored.url == url and is_valid(stored):
        return Client(url, stored.token), number
    return Client(url), number
