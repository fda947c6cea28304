"""`mirror` copies a run's history into a folder, and `carry-on` goes on from such a copy."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from barnraise.cli.progress import showing_progress
from barnraise.cli.runs import AsJson, site_of
from barnraise.client.carrying import RECIPE, check_can_carry_on, lay_out
from barnraise.client.mirrors import Mirror, copy_run, open_mirror
from barnraise.client.transport import Transport
from barnraise.client.verifying import fingerprint_from
from barnraise.data.remote import is_remote
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.progress import report
from barnraise.protocol.wording import counted, printable

app = typer.Typer()
_PANEL = "Using a model"
_OVERLOAD_SECONDS = 600
_Key = Annotated[
    str | None, typer.Option(help="The key that must have signed it: a fingerprint or a PEM file.")
]


@app.command(rich_help_panel=_PANEL)
def mirror(
    run: Annotated[
        str,
        typer.Argument(
            metavar="RUN", help="A run's number or address. With --offline, a copy's folder."
        ),
    ],
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="By default, run-NUMBER.")
    ] = None,
    offline: Annotated[bool, typer.Option("--offline", help="Check a copy, with no site.")] = False,
    key: _Key = None,
    as_json: AsJson = False,
) -> None:
    """Copy a run's signed history and check it. Run it again to bring the copy up to date."""
    fingerprint = None if key is None else fingerprint_from(key)
    if offline:
        (copy := open_mirror(folder or Path(run), fingerprint)).check_blobs()
        _retrace(copy, 0)
    else:
        copy = _update(run, folder, fingerprint)
    index = copy.index
    _warn_of_taint(copy)
    if index.lacks_base:
        print(
            "Warning: the copy lacks the run's base, without which nobody can carry on. The site "
            "gives it to accounts that may help the run: `barnraise login URL`, and mirror it "
            "again.",
            file=sys.stderr,
        )
    if as_json:
        print(index.model_dump_json())
        return
    print(printable(f"{copy.folder} is a true copy of {index.url} up to version {index.version}."))
    print(f"Checkpoints: {len(copy.checkpoints):,}. Patches: {len(copy.patches):,}.")
    if index.dropped:
        print(f"The site had dropped the patches of {counted(len(index.dropped), 'version')}.")
    print(f"Its log is signed by the key {index.fingerprint}.")
    if offline and key is None:
        print("Nothing shows whose key that is. Give the site's with --key.")


@app.command(rich_help_panel=_PANEL)
def carry_on(
    source: Annotated[Path, typer.Argument(metavar="COPY", help="A mirror's folder.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.")],
    data: Annotated[
        list[str], typer.Option(help="A file, a folder or an address to train on. Repeat for more.")
    ],
    key: _Key = None,
) -> None:
    """Write a mirror's newest model, and a recipe that goes on from it on any site."""
    copy = open_mirror(source, None if key is None else fingerprint_from(key))
    check_can_carry_on(copy, folder)
    if missing := [path for path in data if not (is_remote(path) or Path(path).exists())]:
        raise BarnraiseError(f"There is no file at {missing[0]}.")
    copy.check_blobs()
    _warn_of_taint(copy)
    from barnraise.models.retracing import retrace, save_whole  # Only now: torch takes seconds.

    first = max(copy.checkpoints, default=0)
    weights = retrace(copy.entries[first:], copy.checkpoints, copy.patches)
    paths = [path if is_remote(path) else str(Path(path).absolute()) for path in data]
    save_whole(copy.plan.blueprint, copy.base, weights, lay_out(copy, folder, paths))
    print(f"Wrote version {copy.index.version} and a recipe. Next, signed in to the new site:")
    print(f"barnraise submit {folder / RECIPE}")


def _warn_of_taint(copy: Mirror) -> None:
    if copy.index.taint:
        print(f"Warning: {printable(copy.index.taint)}", file=sys.stderr)


def _update(run: str, folder: Path | None, fingerprint: str | None) -> Mirror:
    url, token, number = site_of(run)
    site = Transport(url, token, _OVERLOAD_SECONDS)
    with closing(site), showing_progress():
        folder = folder or Path(f"run-{number}")
        copy, before = copy_run(site, number, folder, fingerprint)
        report("Checking the copy")
        if not before or before.index != copy.index:
            _retrace(copy, max(before.checkpoints, default=0) if before else 0)
    copy.save()
    return copy


def _retrace(copy: Mirror, first: int) -> None:
    from barnraise.models.retracing import retrace

    retrace(copy.entries[first:], copy.checkpoints, copy.patches)
