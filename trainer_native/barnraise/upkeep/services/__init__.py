"""These modules keep `barnraise run` going in the background, by the system's own means.

Each user can have one service.
"""

import platform
from typing import Protocol

from barnraise.upkeep.services import launchd, systemd, windows
from barnraise.upkeep.services.launch import Launch


class Manager(Protocol):
    def is_installed(self) -> bool: ...

    def install(self, launch: Launch) -> str:
        """Install and start the service in place of any earlier one, and return a note for its
        owner.
        """

    def restart(self) -> None: ...
    def remove(self) -> None: ...


def service_manager() -> Manager:
    managers: dict[str, Manager] = {"Darwin": launchd, "Windows": windows}
    return managers.get(platform.system(), systemd)
