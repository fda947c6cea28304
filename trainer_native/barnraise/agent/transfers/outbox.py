"""A finished update waits here until the site has answered for it, across restarts."""

import os
from contextlib import suppress
from pathlib import Path
from uuid import UUID

from barnraise.agent.folders import read_record, write_record
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.messages import Blob, Message
from barnraise.protocol.work import Report


class Parcel(Message):
    link: str
    lease: UUID
    report: Report
    update: Blob


class Outbox:
    def __init__(self, folder: Path, link: str) -> None:
        """Open the outbox, and take up any update that waits in it.

        An update that was made under another link to an account is ignored, because it is not this
        site's to see.
        """
        folder.mkdir(parents=True, exist_ok=True)
        self.update = folder / "update"
        self._label = folder / "label.json"
        self._link, parcel = link, read_record(self._label, Parcel)
        self._parcel = parcel if parcel and parcel.link == link else None
        self._unsaved: bytes | None = None

    def seal(self, lease: UUID, report: Report, unsaved: bytes | None) -> None:
        """Label the update as ready to hand in, once the file `update` is written.

        An update that a full disk did not take is given as `unsaved`, and waits in memory.
        """
        blob = blob_of(self.update if unsaved is None else unsaved)
        self._parcel = Parcel(link=self._link, lease=lease, report=report, update=blob)
        self._unsaved = unsaved
        self.save()

    def save(self) -> bool:
        """Write the waiting update to disk, and return whether it would now outlast the agent."""
        with suppress(OSError):
            if self._unsaved is not None:
                self.update.write_bytes(self._unsaved)
            if self._parcel:
                with self.update.open("r+b") as file:
                    os.fsync(file.fileno())
                write_record(self._label, self._parcel)
            self._unsaved = None
            return True
        return False

    @property
    def waiting(self) -> Parcel | None:
        return self._parcel

    def content(self) -> bytes | None:
        """Return the update's bytes, or None if they have gone bad on the disk.

        Handing in a damaged update would look like cheating.
        """
        if self._unsaved is not None:
            return self._unsaved
        with suppress(FileNotFoundError):
            content = self.update.read_bytes()
            if self._parcel and blob_of(content) == self._parcel.update:
                return content
        return None

    def clear(self) -> None:
        self._parcel = self._unsaved = None
        self._label.unlink(missing_ok=True)
        self.update.unlink(missing_ok=True)
