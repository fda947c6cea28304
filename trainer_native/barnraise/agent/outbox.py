"""A finished update waits here until the site has answered for it, across restarts."""

from pathlib import Path
from uuid import UUID

from pydantic import ValidationError

from barnraise.protocol.messages import Message
from barnraise.protocol.work import Report


class Parcel(Message):
    lease: UUID
    report: Report


class Outbox:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.update = folder / "update"
        self._label = folder / "label.json"

    def seal(self, parcel: Parcel) -> None:
        """Call once `update` is written. Without its label, an update counts as unfinished."""
        self._label.write_text(parcel.model_dump_json())

    def waiting(self) -> Parcel | None:
        try:
            parcel = Parcel.model_validate_json(self._label.read_bytes())
        except (FileNotFoundError, ValidationError):
            return None
        return parcel if self.update.exists() else None

    def clear(self) -> None:
        self._label.unlink(missing_ok=True)
        self.update.unlink(missing_ok=True)
