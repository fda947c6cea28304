"""`login`, `submit`, `watch`, `control` and `export`."""

import re
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from barnraise.cli.codes import SiteUrl, machine_name, token_from_browser
from barnraise.cli.following import follow, require_finished
from barnraise.client import BarnraiseError, Client
from barnraise.client.addresses import site_url
from barnraise.client.credentials import find_credentials
from barnraise.client.linking import is_valid, keep_token
from barnraise.data.recipes import read_recipe
from barnraise.protocol.wording import printable, short_count

app = typer.Typer()

_PANEL = "Training a model"
RunName = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's number, or its page's address.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


class Action(StrEnum):
    PAUSE = "pause"
    RESUME = "resume"
    CANCEL = "cancel"


@app.command(rich_help_panel=_PANEL)
def login(
    url: SiteUrl,
    token: Annotated[
        str | None, typer.Option(help="An API token from the dashboard, instead of a browser.")
    ] = None,
) -> None:
    """Sign in to a site, for the commands below."""
    token = token_from_browser(url, "login", machine_name()) if token is None else token
    account = keep_token("login", url, token).account
    print(f"Signed in as {printable(account)}. Next: barnraise submit RECIPE")


@app.command(rich_help_panel=_PANEL)
def submit(
    recipe: Annotated[Path, typer.Argument(help="A TOML file.", show_default=False)],
    project: Annotated[
        str | None, typer.Option(help="Opened if it is new. By default, the recipe's name.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Upload a recipe's text, and start its run."""
    read_recipe(recipe)  # A bad recipe is worth hearing about even before signing in.
    with Client.from_login() as client:
        run = client.submit(recipe, project)
    summary = (
        f"Started run {run.id} in {run.project}: {short_count(run.parameters)} parameters, "
        f"{short_count(run.plan.tokens)} tokens.\n{run.url}\nNext: barnraise watch {run.id}"
    )
    print(run.model_dump_json() if as_json else printable(summary))


@app.command(rich_help_panel=_PANEL)
def watch(run: RunName, as_json: AsJson = False) -> None:
    """Follow a run until it ends. Fails unless it finishes."""
    client, number = _locate(run)
    with client:
        *_, last = client.watch(number) if as_json else follow(client.watch(number))
    if as_json:
        print(last.model_dump_json())
    require_finished(last)


@app.command(rich_help_panel=_PANEL)
def control(run: RunName, action: Action, as_json: AsJson = False) -> None:
    """Pause, resume or cancel a run."""
    client, number = _locate(run)
    with client:
        actions = {"pause": client.pause, "resume": client.resume, "cancel": client.cancel}
        info = actions[action](number)
    print(info.model_dump_json() if as_json else f"Run {info.id} is {info.state}.")


@app.command(rich_help_panel=_PANEL)
def export(
    run: RunName,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it is missing.")],
    version: Annotated[
        int | None, typer.Option(min=0, help="A checkpoint's number. By default, the newest.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Download a run's model as a folder that transformers loads."""
    client, number = _locate(run)
    with client:
        state = client.run(number).state
        model = client.export(number, folder, version)
    summary = f"Wrote version {model.version} of run {number}, which is {state}, to {folder}."
    print(model.model_dump_json() if as_json else summary)
    if model.taint:
        print(f"Warning: {printable(model.taint)}", file=sys.stderr)


def parse_run(run: str) -> tuple[str | None, int]:
    """The site, if that was given, and the run's number."""
    if re.fullmatch(r"[0-9]{1,18}", run):
        return None, int(run)
    if page := re.fullmatch(r"(.+)/runs/([0-9]{1,18})(/trust)?/?([?#].*)?", run):
        return site_url(page[1]), int(page[2])
    raise BarnraiseError(f"{run!r} is not a run. Give its number, or its page's address.")


def _locate(run: str) -> tuple[Client, int]:
    """A client for the run's site, with the stored token only if it is that site's."""
    url, number = parse_run(run)
    if not url:
        return Client.from_login(), number
    stored = find_credentials("login")
    if stored and stored.url == url and is_valid(stored):
        return Client(url, stored.token), number
    return Client(url), number
