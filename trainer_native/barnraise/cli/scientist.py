"""These commands sign a scientist in, and start, follow and steer runs."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from barnraise.cli.codes import SiteUrl, terminal_name, token_from_browser
from barnraise.cli.following import follow, require_finished
from barnraise.cli.previewing import describe
from barnraise.cli.progress import showing_progress
from barnraise.cli.runs import AsJson, Checkpoint, RunName, locate
from barnraise.client import BarnraiseError, Client, RunInfo, RunState
from barnraise.client.linking import keep_token
from barnraise.data.recipes import read_recipe
from barnraise.protocol.recipe import ACCESS_MEANINGS
from barnraise.protocol.wording import printable

app = typer.Typer()

_PANEL = "Training a model"
_HOW_TO_OPEN = (
    "\nTo let anyone help, and so read the training data, choose Access on the run's page, "
    'or put access = "open" under [trust] in a recipe. Its project must not be private.'
)
_Name = Annotated[str | None, typer.Option(help="For the new run.")]
_Start = Annotated[bool, typer.Option(help="Or leave it ready, to look at first.")]
_Tokens = Annotated[int, typer.Argument(min=1, help="How many more to train on.")]


class Action(StrEnum):
    START = "start"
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
    token = token_from_browser(url, "login", terminal_name()) if token is None else token
    account = keep_token("login", url, token).account
    print(f"Signed in as {printable(account)}. Next: barnraise submit RECIPE")


@app.command(rich_help_panel=_PANEL)
def submit(
    recipe: Annotated[Path, typer.Argument(help="A TOML file.", show_default=False)],
    project: Annotated[
        str | None, typer.Option(help="Opened if it is new. By default, the recipe's name.")
    ] = None,
    start: _Start = True,
    yes: Annotated[
        bool, typer.Option("--yes", help="Start it however often it goes over its data.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Upload a recipe's files, wait while the site prepares and tries its run, and start it."""
    read_recipe(recipe)  # A bad recipe is worth hearing about even before signing in.
    with Client.from_login() as client:
        with showing_progress():
            run = client.submit(recipe, project, start=False)  # Its preview comes first.
        print(f"The site is preparing run {run.id}.", file=sys.stderr)
        with showing_progress():
            found = client.preview(run.id)
        if not as_json:
            print(printable(describe(found, examples=not start)))
        if start:
            if found.estimate.caution and not yes:
                _confirm(run.id, found.estimate.caution)
            client.start(run.id)
        _announce(client.run(run.id), as_json)


def _confirm(run: int, caution: str) -> None:
    if not (sys.stdin.isatty() and typer.confirm(f"{caution} Start it all the same?", err=True)):
        raise BarnraiseError(
            f"Run {run} is ready, and has not started. {caution} "
            f"To train so all the same: barnraise control {run} start"
        )


@app.command(rich_help_panel=_PANEL)
def preview(run: RunName, as_json: AsJson = False) -> None:
    """Show what a run trains on, and what it takes."""
    client, number = locate(run)
    with client, showing_progress():
        found = client.preview(number)
    print(found.model_dump_json() if as_json else printable(describe(found, examples=True)))


@app.command(rich_help_panel=_PANEL)
def watch(run: RunName, as_json: AsJson = False) -> None:
    """Follow a run until it ends. Fails unless it finishes."""
    client, number = locate(run)
    with client:
        *_, last = client.watch(number) if as_json else follow(client.watch(number))
    if as_json:
        print(last.model_dump_json())
    require_finished(last)


@app.command(rich_help_panel=_PANEL)
def control(run: RunName, action: Action, as_json: AsJson = False) -> None:
    """Start a run that is ready, or pause, resume or cancel one."""
    client, number = locate(run)
    with client:
        info: RunInfo = getattr(client, action)(number)
    later = f" It will be {info.state} once the operator lifts the stop." * info.stopped
    print(info.model_dump_json() if as_json else f"Run {info.id} is {info.shown_state}.{later}")


@app.command(rich_help_panel=_PANEL)
def extend(run: RunName, tokens: _Tokens, as_json: AsJson = False) -> None:
    """Add tokens to a run's budget. A finished run goes on."""
    client, number = locate(run)
    with client:
        _announce(client.extend(number, tokens), as_json)


@app.command(rich_help_panel=_PANEL)
def clone(run: RunName, name: _Name = None, start: _Start = True, as_json: AsJson = False) -> None:
    """Run the same recipe again, from the beginning."""
    client, number = locate(run)
    with client:
        _announce(client.clone(number, name, start), as_json)


@app.command(rich_help_panel=_PANEL)
def fork(
    run: RunName,
    tokens: _Tokens,
    version: Checkpoint = None,
    name: _Name = None,
    as_json: AsJson = False,
) -> None:
    """Start a new run from a checkpoint."""
    client, number = locate(run)
    with client:
        _announce(client.fork(number, tokens, version, name), as_json)


def _announce(run: RunInfo, as_json: bool) -> None:
    ready = run.state == RunState.READY
    following = f"control {run.id} start" if ready else f"watch {run.id}"
    paths = f" Its paths are runs {', '.join(map(str, run.paths))}." if run.paths else ""
    summary = (
        f"Run {run.id} of {run.project} is {run.shown_state}.{paths}\n{run.url}\n"
        f"{ACCESS_MEANINGS[run.access]}.{_HOW_TO_OPEN * (run.access != 'open')}\n"
        f"Next: barnraise {following}"
    )
    print(run.model_dump_json() if as_json else printable(summary))
