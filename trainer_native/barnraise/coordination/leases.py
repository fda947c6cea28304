"""How many steps a device gets, so that unequal devices finish a round together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from barnraise.coordination.rounds import PendingLease, members_of
from barnraise.protocol.limits import MAX_LEASE_STEPS
from barnraise.protocol.plan import Plan

MIN_ROUNDS = 60
MAX_MERGE = 32
MAX_MEAN_STEPS = 100
MAX_LEASE_SECONDS = 600.0
PROBE_STEPS = 8
PROBE_SECONDS = 60.0
_MIN_MEAN_STEPS = 4
_MIN_LATECOMER_SHARE = 0.25
_LATECOMER_SLACK = 1.25
_SPEED_SMOOTHING = 0.3
_UPLOAD_SECONDS = 5.0
_VALID_SECONDS = 3_600.0


@dataclass(frozen=True)
class Progress:
    """How far a run has come."""

    plan: Plan
    version: int
    steps_left: int

    def round_steps(self, devices: int) -> int:
        """The open round's target. It shrinks if earlier rounds took more than theirs."""
        if self.plan.method.lease_steps:
            return min(self.plan.method.lease_steps * devices, self.steps_left)
        even = self.plan.total_steps // MIN_ROUNDS
        # With one round to spare, because late updates can spend the last one.
        affordable = self.steps_left // max(MIN_ROUNDS + 1 - self.version, 1)
        return max(min(even, affordable, MAX_MEAN_STEPS * devices), 1)


@dataclass(frozen=True)
class Grant:
    steps: int
    round_steps: int
    """The steps of the whole round, over all devices."""
    expected_seconds: float | None

    @property
    def allowed_seconds(self) -> float:
        """When the device should stop and hand in what it has."""
        return PROBE_SECONDS if self.expected_seconds is None else 2 * self.expected_seconds + 2

    @property
    def overdue_seconds(self) -> float:
        """When the round stops waiting for it."""
        return self.allowed_seconds + _UPLOAD_SECONDS

    @property
    def valid_seconds(self) -> float:
        """Until when its update earns credit."""
        return self.overdue_seconds + _VALID_SECONDS


@dataclass(frozen=True)
class Denial:
    reason: str


def capacity(plan: Plan) -> int:
    """How many devices a round can use before their leases get too short to be worth a merge."""
    if plan.method.lease_steps:
        return MAX_MERGE
    return min(max(plan.total_steps // MIN_ROUNDS // _MIN_MEAN_STEPS, 1), MAX_MERGE)


def size_lease(
    device: str,
    speeds: Mapping[str, float | None],
    pending: Sequence[PendingLease],
    progress: Progress,
    now: float,
) -> Grant | Denial:
    """Give `device` its share of the open round.

    `speeds` holds the steps a second of each device that is ready to work on the run, `device`
    among them. One whose speed is unknown gets a short lease that measures it.
    """
    most_devices = capacity(progress.plan)
    members = members_of(pending, now)
    if any(lease.device == device for lease in members):
        return Denial("this device's update is in, and the round is waiting for others")
    if len(members) >= most_devices:
        return Denial(f"this round has all the {most_devices} devices that it can use")
    unclaimed = progress.steps_left - sum(lease.steps for lease in pending if lease.counted_on(now))
    if unclaimed <= 0:
        return Denial("the last steps of the run are with other devices")

    speed = speeds[device]
    if speed is None:
        devices = min(len(speeds), most_devices)
        steps = min(PROBE_STEPS, max(progress.round_steps(devices) // devices, 1))
        return Grant(min(steps, unclaimed), steps * devices, None)

    others = sorted((s for name, s in speeds.items() if s and name != device), reverse=True)
    sharers = [speed, *others[: most_devices - 1]]
    seconds = min(progress.round_steps(len(sharers)) / sum(sharers), MAX_LEASE_SECONDS)
    round_steps = max(round(seconds * sum(sharers)), 1)
    if ends := [lease.expected_at for lease in members if lease.expected_at is not None]:
        seconds_left = _LATECOMER_SLACK * (max(ends) - now)
        if seconds_left < _MIN_LATECOMER_SHARE * seconds:
            return Denial("this round is about to close, so this device joins the next")
        seconds = min(seconds, seconds_left)
    steps = min(max(round(seconds * speed), 1), MAX_LEASE_STEPS, unclaimed)
    return Grant(steps, round_steps, steps / speed)


def measure_speed(previous: float | None, steps: int, seconds: float) -> float:
    """Steps a second by the site's own clock, so transfers count and nothing is claimed."""
    latest = steps / max(seconds, 1e-3)
    return latest if previous is None else previous + _SPEED_SMOOTHING * (latest - previous)
