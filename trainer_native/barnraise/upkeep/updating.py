"""This module replaces the program with the agent that a site hands out now."""

import re
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from barnraise.client.transport import Transport
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.messages import Message
from barnraise.upkeep.installer.program import Program, running_program


class SiteIndex(Message):
    """A site answers `GET /api/v1/` with these fields, however old or new it is."""

    protocol: int
    agent: str


def require_program() -> Program:
    if program := running_program():
        return program
    if (Path(__file__).parents[3] / ".git").exists():
        raise BarnraiseError("This is a clone. Update it with `git pull` and `make install`.")
    raise BarnraiseError(
        "The install line did not make this copy. Update it in the way that you installed it, "
        "or run the line on your site's /contribute/ page."
    )


def update_from(url: str, program: Program) -> bool:
    """Install the site's current agent, and return whether anything changed.

    The new wheel's own installer does the work.
    """
    before = program.record()
    with (
        closing(Transport(url)) as site,
        tempfile.TemporaryDirectory(prefix="download.", dir=program.folder) as folder,
    ):
        address = site.get("", SiteIndex).agent
        if not (found := re.fullmatch(r"https?://[^/]+(/.*/(barnraise-[\w.+-]+\.whl))", address)):
            raise BarnraiseError(f"{site.url} offers no agent. Tell its operator.")
        wheel = Path(folder) / found[2]
        site.save(site.url + found[1], wheel)  # From the linked site, whatever host it names.
        installer = wheel / "barnraise" / "upkeep" / "installer"
        if subprocess.run([sys.executable, "-I", installer, "install", program.folder]).returncode:
            raise BarnraiseError("The update failed, and the agent is as it was.")
    return program.record() != before
