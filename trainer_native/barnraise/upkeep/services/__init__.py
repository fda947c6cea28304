"""`barnraise run` in the background, by the system's own means. One service for each user."""

import platform
from typing import Protocol

from barnraise.upkeep.services import launchd, systemd, windows
from barnraise.upkeep.services.launch import Launch


class Manager(Protocol):
    def is_installed(self) -> bool: ...

    def install(self, launch: Launch) -> str:
        """Also starts it, in place of any earlier one. Returns what its owner should know."""

    def restart(self) -> None: ...
    def remove(self) -> None: ...


def service_manager() -> Manager:
    managers: dict[str, Manager] = {"Darwin": launchd, "Windows": windows}
    return managers.get(platform.system(), systemd)
