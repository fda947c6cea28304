"""`backup` and `restore`. Each imports the site only when it runs."""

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
from barnraise_web.keeping.backups.folder import Backup, Manifest, writing

app = typer.Typer()

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The backup's folder.")]


@app.command(rich_help_panel=PANEL)
def backup(folder: Folder, data_dir: DataDir = None) -> None:
    """Copy a site into a folder while it runs. A second time, only new blobs are copied."""
    with _explaining_failures():
        from barnraise_web.cli import site

        site.set_up(data_dir)
        from barnraise_web.keeping.backups.taking import back_up

        taken = back_up(folder)
    print(
        f"Backed up {_rows(taken.manifest)} and {counted(taken.new_blobs, 'new blob')} "
        f"({short_bytes(taken.new_bytes)}) to {folder}. Keep it private: it has the secret key."
    )
    _require_nothing_lost(taken.manifest)


@app.command(rich_help_panel=PANEL)
def restore(folder: Folder, data_dir: DataDir = None) -> None:
    """Fill an empty site from a backup, whichever database and storage either has."""
    with _explaining_failures():
        from barnraise_web.cli import site

        key = Backup(folder).secret_key()
        if data_dir:
            environment.override("DATA_DIR", str(data_dir))
        # Before Django is set up, which would make up a key of its own.
        path = environment.data_dir() / "secret-key"
        if not (environment.text("SECRET_KEY") or path.exists()):
            with writing(path) as file:
                file.write(key.encode())
        site.set_up(data_dir)
        from barnraise_web.keeping.backups import restoring

        with site.sole_use_of_data():
            manifest = restoring.restore(Backup(folder))
    print(f"Restored {_rows(manifest)}, as they were at {manifest.taken_at:%Y-%m-%d %H:%M} UTC.")
    _require_nothing_lost(manifest)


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
