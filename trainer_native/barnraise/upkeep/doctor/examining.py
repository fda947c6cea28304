"""This module runs all of the doctor's checks, in order."""

from collections.abc import Iterator

from barnraise.agent.folders import Folders, Slot
from barnraise.agent.settings_file import read_settings
from barnraise.client.credentials import find_credentials
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.preferences import GB, Preferences
from barnraise.upkeep.doctor.computing import check_computing
from barnraise.upkeep.doctor.disk import check_disk
from barnraise.upkeep.doctor.findings import Finding, failed, ok
from barnraise.upkeep.doctor.network import check_network


def examine(folders: Folders, url: str | None) -> Iterator[Finding]:
    """Yield the finding of every check.

    `url` defaults to the linked site's address, and no other site is shown the token.
    """
    yield from check_computing()
    try:
        settings = read_settings(folders.settings)
        yield ok("settings", "They can be read.")
    except (BarnraiseError, OSError) as error:
        settings = Preferences()
        yield failed("settings", str(error), "Mend the file, or delete it for the defaults.")
    yield check_disk(folders.home, settings.disk_gb * GB)
    try:
        linked = find_credentials("device", folders.home)
    except (BarnraiseError, OSError) as error:
        yield failed("token", str(error), "Link again, to replace the file.")
        yield from (each for each in check_network(url, None, False) if each.check != "token")
        return
    url = url or (linked.url if linked else None)
    token = linked.token if linked and linked.url == url else None
    yield from check_network(url, token, bool(token) and any(map(Slot.is_running, folders.slots())))
