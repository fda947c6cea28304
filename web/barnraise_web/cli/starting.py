"""This module holds what the site's commands share, and imports without the site's packages."""

from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from barnraise.protocol.errors import BarnraiseError

PANEL = "Running a site"
DataDir = Annotated[Path | None, typer.Option(help="The site's data folder.", show_default=False)]


class Role(StrEnum):
    """A role is what one process does for its site."""

    ALL = "all"
    WEB = "web"
    WORKER = "worker"
    BEAT = "beat"


def require_server_extra() -> None:
    if not all(find_spec(name) for name in ("django", "celery", "channels", "uvicorn")):
        raise BarnraiseError(
            "This command needs the site's packages. Install Barnraise with the `server` extra: "
            'in a clone, run pip install ".[server]".'
        )
