"""This module holds a site to one signed history of each run, across restarts."""

import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from pydantic import BaseModel

from barnraise.agent.folders import Record, Slot, read_record, write_record
from barnraise.client.logs import fetch_log, fetch_restoration
from barnraise.client.transport import Transport
from barnraise.protocol import work
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.limits import MAX_REFUSED_RUNS
from barnraise.protocol.log import BrokenLogError, Entry, SignedEntry, excuses, read_chain

_PIN = "key.json"


class _Pin(BaseModel):
    fingerprint: str


class _Seen(BaseModel):
    number: int
    entry: SignedEntry


class Refusal(BaseModel):
    """A refusal records why a device refuses a run, with the evidence.

    Two signed entries that disagree can be shown to anyone.
    """

    run: int
    reason: str
    new_key: bool
    seen: SignedEntry | None
    offered: list[SignedEntry]
    restoration: SignedEntry | None = None

    def explain(self, evidence: Path) -> str:
        return (
            f"This device refuses run {self.run}: {self.reason}. The evidence is in {evidence}. "
            "If the operator has a reason that you believe, such as a new key, run "
            "`barnraise refused --accept`."
        )


class LogChecker:
    """A log checker compares the site's answers with the signed log that it has seen.

    Each device has its own, since another device's answers may overtake the one being checked.
    """

    def __init__(self, slot: Slot, link: str, site: Transport, say: Callable[[str], None]) -> None:
        self._folder, self._site, self._say = _folder_of(slot, link), site, say
        self._unsaved: dict[str, BaseModel] = {}

    def narrow(self, allowance: work.Allowance) -> work.Allowance:
        """Return the allowance with the refused runs listed, so that the site offers other runs."""
        return allowance.model_copy(update={"refused": self._refused()[-MAX_REFUSED_RUNS:]})

    def check(self, answer: work.Assignment | work.Inspection) -> None:
        """Raise unless all of an assignment's versions are in a log that extends what was seen.

        Any work for a run that is already refused raises too.
        """
        run = answer.run.id
        if not self._read(name := f"refused-{run}.json", Refusal):
            if isinstance(answer, work.Inspection):
                return
            seen = self._read(f"run-{run}.json", _Seen)
            refusal = self._examine(answer, seen)
            if refusal and self._excuse(refusal):
                refusal = self._examine(answer, None)
            if not refusal:
                return
            self._write(name, refusal)
        if refusal := self._read(name, Refusal):
            raise BarnraiseError(refusal.explain(self._folder / name))

    def _excuse(self, refusal: Refusal) -> bool:
        """Return whether a restoration excuses the refusal, and keep the evidence if it does.

        A site may go back to a backup if it signs a statement that it has.
        """
        if not refusal.seen or not excuses(signed := fetch_restoration(self._site), refusal.seen):
            return False
        name = _evidence_of(refusal)
        self._write(name, refusal.model_copy(update={"restoration": signed}))
        self._say(
            f"The site has been restored from a backup, and run {refusal.run} goes on from there. "
            f"What it had signed before is in {self._folder / name}."
        )
        return True

    def _examine(self, assignment: work.Assignment, seen: _Seen | None) -> Refusal | None:
        run, route, lease = assignment.run.id, assignment.route, assignment.lease
        if not (names := [hop.version for hop in route] + ([lease.start] if lease else [])):
            return None
        pin = self._read(_PIN, _Pin)
        first, last = min(n.number for n in names), max(n.number for n in names)
        chain = self._gather(assignment, seen, first, last)
        fingerprint = pin.fingerprint if pin else chain[0].fingerprint if chain else ""
        try:
            entries = {entry.number: entry for entry in read_chain(chain, run, fingerprint)}
            _check_names(names, route, entries)
            if seen:
                _check_extends(seen, dict(zip(entries, chain, strict=True)), last)
        except BrokenLogError as error:
            return Refusal(
                run=run,
                reason=str(error),
                new_key=any(signed.fingerprint != fingerprint for signed in chain),
                seen=seen.entry if seen else None,
                offered=chain,
            )
        if not pin:
            self._write(_PIN, _Pin(fingerprint=fingerprint))
        if seen != (newest := _Seen(number=max(entries), entry=chain[-1])):
            self._write(f"run-{run}.json", newest)
        return None

    def _gather(
        self, assignment: work.Assignment, seen: _Seen | None, first: int, last: int
    ) -> list[SignedEntry]:
        """Return the log's entries from `first` to `last`, reaching back to the one that was seen.

        In a usual round, that entry and those of the hops are enough, and nothing is fetched.
        """
        known = {hop.version.number: hop.entry for hop in assignment.route if hop.entry}
        if seen:
            first, pin = min(first, seen.number), self._read(_PIN, _Pin)
            if pin and pin.fingerprint == seen.entry.fingerprint:
                known.setdefault(seen.number, seen.entry)
        chain = [known[number] for number in sorted(known) if first <= number <= last]
        if len(chain) > last - first:
            return chain
        return fetch_log(self._site, assignment.run.id, first, last)

    def _refused(self) -> list[int]:
        names = [*(path.name for path in self._folder.glob("refused-*")), *self._unsaved]
        found = (re.fullmatch(r"refused-(\d+)\.json", name) for name in names)
        return sorted({int(match[1]) for match in found if match})

    def _read(self, name: str, kind: type[Record]) -> Record | None:
        """Read a record from disk each time, which is how `accept` reaches a running agent."""
        held = self._unsaved.get(name)
        return held if isinstance(held, kind) else read_record(self._folder / name, kind)

    def _write(self, name: str, record: BaseModel) -> None:
        try:
            write_record(self._folder / name, record)
            self._unsaved.pop(name, None)
        except OSError:  # A full disk stops neither the work nor the checks.
            self._unsaved[name] = record


def refusals_of(slots: Sequence[Slot], link: str) -> dict[Path, Refusal]:
    paths = (path for slot in slots for path in _folder_of(slot, link).glob("refused-*.json"))
    return {path: found for path in sorted(paths) if (found := read_record(path, Refusal))}


def accept(path: Path, refusal: Refusal) -> Path:
    """Lift a refusal, and return its evidence's new path.

    Only what the site contradicted is forgotten.
    """
    path.with_name(_PIN if refusal.new_key else f"run-{refusal.run}.json").unlink(missing_ok=True)
    return path.replace(path.with_name(_evidence_of(refusal)))


def _evidence_of(refusal: Refusal) -> str:
    return f"accepted-{refusal.run}-{time.time_ns()}.json"


def _folder_of(slot: Slot, link: str) -> Path:
    return slot.folder / "logs" / link


def _check_names(
    names: Sequence[work.VersionName], route: Sequence[work.Hop], entries: dict[int, Entry]
) -> None:
    for name in names:
        if name.number not in entries or entries[name.number].hash != name.hash:
            raise BrokenLogError(f"the site offers a version {name.number} that is not in its log")
    for hop in route:
        entry = entries[hop.version.number]
        if hop.blob != (entry.patch if hop.kind == "patch" else entry.weights):
            raise BrokenLogError(f"the {hop.kind} of version {entry.number} is not that of its log")


def _check_extends(seen: _Seen, chain: dict[int, SignedEntry], last: int) -> None:
    if last < seen.number:
        raise BrokenLogError(f"the site has gone back from version {seen.number} to {last}")
    if seen.number not in chain or chain[seen.number].text != seen.entry.text:
        raise BrokenLogError(f"the site has replaced the version {seen.number} that it signed")
