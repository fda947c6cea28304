"""This module defines `backup` and `restore`. Each command imports the site only when it runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from barnraise.cli.exiting import interrupt_on_sigterm
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.wording import counted, short_bytes
from barnraise_web.cli.starting import PANEL, DataDir, require_server_extra
from barnraise_web.config import environment
from barnraise_web.ops.backups.folder import Backup, Manifest, writing

app = typer.Typer()

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The backup's folder.")]

_LOCKED_DOWN = (
    "The backup cannot know what was revoked or made private since. So tokens have expired, "
    "devices wait for their owners to confirm them, and projects and runs are private until their "
    "owners open them. Passwords, members, bans and whatever was deleted since are as they were."
)
_NEW_KEY = (
    "The site has a new secret key, so two-factor codes fail, and agents refuse its signatures "
    "until `barnraise refused --accept`. If you have the old key, put it in {place} and run "
    "`barnraise manage accept_secret_key` before you start the site."
)


@app.command(rich_help_panel=PANEL)
def backup(folder: Folder, data_dir: DataDir = None) -> None:
    """Copy a site into a folder while it runs. A second time, only new blobs are copied."""
    with _explaining_failures():
        from barnraise_web.cli import site

        site.set_up(data_dir)
        from barnraise_web.ops.backups.taking import back_up

        taken = back_up(folder)
    print(
        f"Backed up {_rows(taken.manifest)} and {counted(taken.new_blobs, 'new blob')} "
        f"({short_bytes(taken.new_bytes)}) to {folder}. Keep it private.\n"
        f"It does not hold the secret key. Keep a copy of {_place_of_key()} somewhere else."
    )
    _require_nothing_lost(taken.manifest)


@app.command(rich_help_panel=PANEL)
def restore(
    folder: Folder,
    data_dir: DataDir = None,
    unchanged: Annotated[
        bool,
        typer.Option(
            "--unchanged", help="The site has not run since the backup, so keep tokens and access."
        ),
    ] = False,
    new_key: Annotated[
        bool, typer.Option("--new-key", help="The old secret key is lost, so take this site's.")
    ] = False,
) -> None:
    """Fill an empty site from a backup, whichever database and storage either has."""
    with _explaining_failures():
        from barnraise_web.cli import site

        source = Backup(folder)
        key_file = source.key_file()
        if data_dir:
            environment.override("DATA_DIR", str(data_dir))
        # Before Django is set up, which would make up a key of its own.
        path = environment.data_dir() / "secret-key"
        is_keyless = not (environment.text("SECRET_KEY") or path.exists())
        if is_keyless and key_file:
            with writing(path) as file:
                file.write(key_file.read_bytes())
        site.set_up(data_dir)
        from django.conf import settings

        from barnraise_web.ops.backups import restoring

        with site.sole_use_of_data():
            manifest = restoring.restore(source, unchanged, new_key or is_keyless)
    print(f"Restored {_rows(manifest)}, as they were at {manifest.taken_at:%Y-%m-%d %H:%M} UTC.")
    if not unchanged:
        print(_LOCKED_DOWN)
    if not source.is_of_key(settings.SECRET_KEY):
        print(_NEW_KEY.format(place=_place_of_key()))
    _require_nothing_lost(manifest)


def _place_of_key() -> str:
    if environment.text("SECRET_KEY"):
        return f"{environment.PREFIX}SECRET_KEY"
    return str(environment.data_dir() / "secret-key")


@contextmanager
def _explaining_failures() -> Iterator[None]:
    require_server_extra()
    from django.db import DatabaseError

    interrupt_on_sigterm()
    try:
        yield
    except DatabaseError as error:
        raise BarnraiseError(f"Cannot use the database: {error}") from None
    except OSError as error:
        raise BarnraiseError(f"{error}. Put that right, and run the command again.") from None


def _rows(manifest: Manifest) -> str:
    return counted(sum(table.rows for table in manifest.tables.values()), "row")


def _require_nothing_lost(manifest: Manifest) -> None:
    if manifest.lost:
        raise BarnraiseError(
            f"That is without {counted(len(manifest.lost), 'blob')} that the site had lost or "
            f"damaged, such as {'/'.join(manifest.lost[0])}. The manifest lists them."
        )
