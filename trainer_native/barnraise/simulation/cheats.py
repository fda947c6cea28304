"""This module decides when the cheats in a fleet do what. `forging.py` makes their updates."""

from collections import Counter
from dataclasses import replace

from barnraise.coordination.audits import PROVEN_AFTER
from barnraise.coordination.verdicts import Role, tolerance_from
from barnraise.protocol.work import Lease
from barnraise.simulation.attacks import Attack, Kind
from barnraise.simulation.auditing import Auditing, Case
from barnraise.simulation.learner import Learner, Update


class Cheats:
    def __init__(
        self, attack: Attack | None, devices: int, learner: Learner, auditing: Auditing | None
    ) -> None:
        self._attack, self._learner, self._auditing = attack, learner, auditing
        numbers = range(devices - (attack.count if attack else 0), devices)
        self.accounts = {str(number): number for number in numbers}
        """Each cheat's account maps to the number of the device behind it."""
        self.shut_out = False
        self._forged = Counter[str]()

    def forge(self, account: str, lease: Lease, round_number: int) -> Update | None:
        attack, auditing = self._attack, self._auditing
        if self.shut_out or account not in self.accounts:
            return None
        if not attack or round_number not in attack.rounds:
            return None
        untrusted = auditing and auditing.streak_of(account) < PROVEN_AFTER
        if untrusted and (attack.kind == Kind.SLEEPER or attack.leases):
            return None
        if self._forged[account] == attack.leases:
            return None
        self._forged[account] += 1
        tolerance = auditing.tolerance if auditing else tolerance_from([])
        return self._learner.forge(account, lease, attack, tolerance)

    def replay(self, auditor: str, audit: Case) -> Update:
        """Return what an auditor hands in. One that covers for a fellow needs a true trace too."""
        replay = self._learner.replay(auditor, audit.lease, Role.PEER.arithmetic)
        fellows = {auditor, audit.entry.device} <= self.accounts.keys()
        covers = fellows and self._are(Kind.COLLUDE)
        return replace(audit.entry.update, trace=replay.trace) if covers else replay

    def next_account(self, banned: str) -> str | None:
        if banned not in self.accounts or not self._are(Kind.SYBIL):
            return None
        self.accounts[account := f"{banned}'"] = self.accounts[banned]
        return account

    def _are(self, kind: Kind) -> bool:
        return bool(self._attack and self._attack.kind == kind)
