"""A status says what a device is doing.

The terminal shows it, and `barnraise status` reads it from a file.
"""

from pydantic import BaseModel

from barnraise.agent.folders import Slot, read_record, write_record
from barnraise.protocol.wording import short_count
from barnraise.protocol.work import RunBrief


class Status(BaseModel):
    """The parts of a device share one status, and each sets the fields that it knows about."""

    slot: str
    pid: int
    hardware: str
    identity: str = ""
    run: str = ""
    activity: str = "starting"
    reason: str = ""
    """The reason says why the device is not working, if that is more than a round's usual wait."""
    lease_share: float = 0.0
    tokens_per_second: float | None = None
    credit: float | None = None
    polling: bool = False

    def join(self, run: RunBrief) -> None:
        self.run = f"{run.project}: {run.name}, {run.progress:.0%} done"
        if not run.audited:
            self.run += ". With no audits, its credit is neither ranked nor spendable"

    def work(self, activity: str) -> None:
        self.activity, self.reason = activity, ""

    def wait(self, reason: str) -> None:
        self.activity, self.reason, self.lease_share = f"waiting: {reason}", reason, 0.0

    @property
    def speed_text(self) -> str:
        speed = self.tokens_per_second
        return "not measured yet" if speed is None else f"{short_count(speed)} tokens/s"

    @property
    def credit_text(self) -> str:
        return "not known yet" if self.credit is None else f"{self.credit:,.1f}"

    def rows(self) -> dict[str, str]:
        return {
            "Device": ", ".join(filter(None, [self.identity, self.hardware])),
            "Project": self.run or "none",
            "Now": self.activity,
            "Speed": self.speed_text,
            "Credit": self.credit_text,
        }


def publish_status(slot: Slot, status: Status) -> None:
    write_record(slot.folder / "status.json", status)


def status_of(slot: Slot) -> Status | None:
    """Return the device's published status, or None unless an agent is driving the device."""
    return read_record(slot.folder / "status.json", Status) if slot.is_running() else None
