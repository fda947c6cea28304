"""This module says where a run stands: its open round, its devices and its leases."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from django.db.models import F, Max, Min, Q, QuerySet
from django.utils import timezone

from barnraise.coordination.matching import MAX_FAILURES, RETRY_AFTER_FAILURES_SECONDS
from barnraise.coordination.pace import Pace
from barnraise.coordination.rounds import (
    Closing,
    PendingLease,
    decide_closing,
    most_rounds_late,
    too_late,
)
from barnraise.coordination.states import LeaseState, RoundState, UpdateState
from barnraise_web.runs.models import Lease, Participant, Round, Run

_OF_PENDING = (
    *("device", "device__present_until", "round__number", "terms_data"),
    *("run", "edition", "issued_at", "expected_at", "overdue_at"),
    *("update__state", "update__steps", "update__received_at"),
)


def newest_round(run: Run) -> Round:
    """Return the run's newest round. The run must have been prepared."""
    return run.rounds.latest("number")


def round_seconds(run_id: int) -> float:
    """Return how long the live round looks like lasting, counted from its first lease.

    The result is zero until the round has a lease.
    """
    live = Round.objects.filter(run=run_id, state__in=[RoundState.OPEN, RoundState.MERGING])
    span = Lease.objects.filter(round__in=live).aggregate(
        began=Min("issued_at"), ends=Max("expected_at")
    )
    now = timezone.now()
    seconds: float = (max(span["ends"] or now, now) - (span["began"] or now)).total_seconds()
    return seconds


def seated() -> QuerySet[Participant]:
    """Return the participants that have a seat. A run has `SEATS` of them at most."""
    stages = [Participant.Stage.CATCHING_UP, Participant.Stage.READY, Participant.Stage.PIPELINE]
    return Participant.objects.filter(stage__in=stages)


def present_participants() -> QuerySet[Participant]:
    return seated().filter(device__present_until__gt=timezone.now())


def failing_participants() -> QuerySet[Participant]:
    """Return the participants that repeated failures keep away from their run for now."""
    since = timezone.now() - timedelta(seconds=RETRY_AFTER_FAILURES_SECONDS)
    return Participant.objects.filter(failures__gte=MAX_FAILURES, failed_at__gt=since)


def present_in(run: Run) -> QuerySet[Participant]:
    """Return the participants whose devices are with the run now."""
    return present_participants().filter(run__in=run.training_runs, run__ended_at=None)


def ready_paces(run: Run) -> dict[str, Pace | None]:
    """Return the pace of each device that could take a lease now, by the device's id."""
    return ready_paces_in([run])[run.pk]


def ready_paces_in(runs: Sequence[Run]) -> dict[int, dict[str, Pace | None]]:
    """Return the pace of each ready device, by the run's id and then by the device's."""
    ready = present_participants().filter(
        run__in=runs, run__ended_at=None, stage=Participant.Stage.READY
    )
    paces: dict[int, dict[str, Pace | None]] = {run.pk: {} for run in runs}
    for run, device, speed, link in ready.values_list(
        "run", "device", "steps_per_second", "seconds_per_byte"
    ):
        paces[run][str(device)] = Pace(speed, link) if speed else None
    return paces


def pending_leases(run: Run, open_round: Round) -> list[PendingLease]:
    """Return the leases that may yet reach the model, as coordination sees them."""
    return pending_leases_in([(run, open_round)])[run.pk]


def pending_leases_in(open_rounds: Sequence[tuple[Run, Round]]) -> dict[int, list[PendingLease]]:
    """Return each run's pending leases, by the run's id.

    They are the leases that `why_unusable` would pass.
    """
    by_run = {run.pk: (run, open_round) for run, open_round in open_rounds}
    reach = max((most_rounds_late(run.plan.traits.pacing) for run, _ in open_rounds), default=0)
    oldest = min((open_round.number for _, open_round in open_rounds), default=0) - reach
    # By their rounds, so that no run's history is read. The fixed bound lets an index serve.
    recent = Round.objects.filter(
        Q(number__gte=oldest), run__in=by_run, number__gte=F("run__head__number") - reach
    )
    leases = Lease.objects.filter(round__in=recent).filter(
        Q(state=LeaseState.ISSUED)
        | Q(update__state__in=[UpdateState.RECEIVED, UpdateState.ACCEPTED])
    )
    pending = defaultdict(list)
    for row in leases.values(*_OF_PENDING).order_by("issued_at"):
        run, open_round = by_run[row["run"]]
        lease = _pending(row, open_round)
        is_current = (row["terms_data"]["era"], row["edition"]) == (run.newest.era, run.edition)
        if is_current and not too_late(lease.rounds_late, run.plan.traits.pacing):
            pending[run.pk].append(lease)
    return pending


def why_unusable(run: Run, lease: Lease, round_number: int) -> str | None:
    """Return what keeps a lease's update out of that round, or None if nothing does."""
    if lease.terms.era != run.newest.era:
        return "the run has been rolled back or healed since its lease"
    if lease.edition != run.edition:
        return "text has been withdrawn since its lease"
    late = round_number - lease.round.number
    return f"it came {late} rounds late" if too_late(late, run.plan.traits.pacing) else None


def closing_of(run: Run, open_round: Round) -> Closing:
    pending, now = pending_leases(run, open_round), timezone.now().timestamp()
    return decide_closing(pending, run.plan.traits.pacing, run.steps_left, now)


def _pending(row: Mapping[str, Any], open_round: Round) -> PendingLease:
    """Build a pending lease from a row of plain values.

    Django models and validated terms would take a fifth of a request's time.
    """
    terms, until = row["terms_data"], row["device__present_until"]
    stretches = filter(None, [terms, terms.get("head_start")])
    expected_at, received_at = row["expected_at"], row["update__received_at"]
    return PendingLease(
        device=str(row["device"]),
        steps=row["update__steps"] or sum(len(stretch["rates"]) for stretch in stretches),
        rounds_late=open_round.number - row["round__number"],
        issued_at=row["issued_at"].timestamp(),
        expected_at=expected_at.timestamp() if expected_at else None,
        overdue_at=row["overdue_at"].timestamp(),
        holder_present=bool(until and until > timezone.now()),
        handed_in_at=received_at.timestamp() if received_at else None,
        accepted=row["update__state"] == UpdateState.ACCEPTED,
    )
