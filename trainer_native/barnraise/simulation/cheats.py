"""When the cheats among a fleet's devices do what. `forging.py` makes their updates."""

from barnraise.coordination.audits import PROVEN_AFTER
from barnraise.coordination.verdicts import tolerance_from
from barnraise.protocol.work import Lease
from barnraise.simulation.attacks import Attack, Kind
from barnraise.simulation.auditing import Audit, Auditing
from barnraise.simulation.learner import Learner, Update


class Cheats:
    def __init__(
        self, attack: Attack | None, devices: int, learner: Learner, auditing: Auditing | None
    ) -> None:
        self._attack, self._learner, self._auditing = attack, learner, auditing
        numbers = range(devices - (attack.count if attack else 0), devices)
        self.accounts = {str(number): number for number in numbers}
        """Each with the number of the device behind it."""
        self.shut_out = False

    def forge(self, account: str, lease: Lease, round_number: int) -> Update | None:
        attack, auditing = self._attack, self._auditing
        if self.shut_out or account not in self.accounts:
            return None
        if not attack or round_number not in attack.rounds:
            return None
        untrusted = auditing and auditing.standings[account].streak < PROVEN_AFTER
        if attack.kind == Kind.SLEEPER and untrusted:
            return None
        tolerance = auditing.tolerance if auditing else tolerance_from([])
        return self._learner.forge(account, lease, attack, tolerance)

    def cover(self, auditor: str, audit: Audit) -> Update | None:
        """What an auditor hands in, if not a replay."""
        fellows = {auditor, audit.entry.device} <= self.accounts.keys()
        return audit.entry.update if fellows and self._are(Kind.COLLUDE) else None

    def next_account(self, banned: str) -> str | None:
        if banned not in self.accounts or not self._are(Kind.SYBIL):
            return None
        self.accounts[account := f"{banned}'"] = self.accounts[banned]
        return account

    def _are(self, kind: Kind) -> bool:
        return bool(self._attack and self._attack.kind == kind)
