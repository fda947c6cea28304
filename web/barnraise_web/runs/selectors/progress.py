"""Where a run stands: its open round, its devices, and the reason for any wait."""

from collections import Counter
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from django.db.models import Max, Min, Q, QuerySet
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
from barnraise.protocol.resources import RunState
from barnraise.protocol.settings import Choice
from barnraise.protocol.wording import counted
from barnraise_web.infra import outages
from barnraise_web.infra.models import Job
from barnraise_web.runs.models import Heal, Lease, Participant, Round, Run
from barnraise_web.runs.selectors.access import fits_site, stopped_runs
from barnraise_web.runs.selectors.crews import crews_of, why_incomplete

_OF_PENDING = (
    *("device", "device__present_until", "round__number", "terms_data"),
    *("issued_at", "expected_at", "overdue_at"),
    *("update__state", "update__steps", "update__received_at"),
)
_AWAITED_JOBS = {
    **dict.fromkeys(["prepare", "fork", "blend"], "preparing the run"),
    "screen": "screening an update",
    **dict.fromkeys(["merge", "merge_slice"], "making the next version"),
    **dict.fromkeys(["evaluate", "errands"], "evaluating or auditing"),
    **dict.fromkeys(["compare", "inquire"], "judging an audit"),
    "score": "scoring updates",
    "heal": "working out a heal",
    "withdraw": "withdrawing text",
    **dict.fromkeys(["export", "gguf"], "writing the model's files"),
    "cut": "cutting the model into stages",
    **dict.fromkeys(["catch_up", "reroute"], "bringing the paths together"),
}
"""What the site does for a run, by the kind of job."""
_NOTICEABLE_WAIT = timedelta(seconds=5)


def newest_round(run: Run) -> Round:
    """Of a run that has been prepared."""
    return run.rounds.latest("number")


def round_seconds(run_id: int) -> float:
    """How long the live round looks like lasting, from its first lease. Zero until it has one."""
    live = Round.objects.filter(run=run_id, state__in=[RoundState.OPEN, RoundState.MERGING])
    span = Lease.objects.filter(round__in=live).aggregate(
        began=Min("issued_at"), ends=Max("expected_at")
    )
    now = timezone.now()
    seconds: float = (max(span["ends"] or now, now) - (span["began"] or now)).total_seconds()
    return seconds


def seated() -> QuerySet[Participant]:
    """A run has `SEATS` of these at most."""
    stages = [Participant.Stage.CATCHING_UP, Participant.Stage.READY, Participant.Stage.CREW]
    return Participant.objects.filter(stage__in=stages)


def present_participants() -> QuerySet[Participant]:
    return seated().filter(device__present_until__gt=timezone.now())


def failing_participants() -> QuerySet[Participant]:
    """Those that are kept away from their run for now."""
    since = timezone.now() - timedelta(seconds=RETRY_AFTER_FAILURES_SECONDS)
    return Participant.objects.filter(failures__gte=MAX_FAILURES, failed_at__gt=since)


def present_in(run: Run) -> QuerySet[Participant]:
    """The devices that are with the run now."""
    with_it = Q(run__whole=run) if run.is_whole else Q(run=run)
    return present_participants().filter(with_it, run__ended_at=None)


def ready_paces(run: Run) -> dict[str, Pace | None]:
    """Of the devices that could take a lease now."""
    ready = present_in(run).filter(stage=Participant.Stage.READY)
    rows = ready.values_list("device", "steps_per_second", "seconds_per_byte")
    return {str(device): Pace(speed, link) if speed else None for device, speed, link in rows}


def newest_choices(run: Run) -> list[Choice]:
    """Of the last round that closed. A run's end is unlike the rest, so afterwards its middle."""
    rounds = run.rounds.filter(outer_step_data__isnull=False)
    if run.head and run.steps_left <= 0:
        rounds = rounds.filter(number__lte=run.head.number // 2 + 1)
    closed = rounds.last()
    return closed.choices if closed else []


def pending_leases(run: Run, open_round: Round) -> list[PendingLease]:
    """The leases that may yet reach the model, as coordination sees them."""
    oldest = open_round.number - most_rounds_late(run.plan.traits.pacing)
    # By their rounds, so that the run's history is not read. Those that `why_unusable` would pass.
    recent = run.rounds.filter(number__gte=oldest)
    leases = Lease.objects.filter(round__in=recent, edition=run.edition).filter(
        Q(state=LeaseState.ISSUED)
        | Q(update__state__in=[UpdateState.RECEIVED, UpdateState.ACCEPTED])
    )
    rows = leases.values(*_OF_PENDING).order_by("issued_at")
    era = run.newest.era
    return [_pending(row, open_round) for row in rows if row["terms_data"]["era"] == era]


def why_unusable(run: Run, lease: Lease, round_number: int) -> str | None:
    """What keeps a lease's update out of that round, if anything does."""
    if lease.terms.era != run.newest.era:
        return "the run has been rolled back or healed since its lease"
    if lease.edition != run.edition:
        return "text has been withdrawn since its lease"
    late = round_number - lease.round.number
    return f"it came {late} rounds late" if too_late(late, run.plan.traits.pacing) else None


def closing_of(run: Run, open_round: Round) -> Closing:
    pending, now = pending_leases(run, open_round), timezone.now().timestamp()
    return decide_closing(pending, run.plan.traits.pacing, run.steps_left, now)


def status_of(run: Run) -> str:
    """What the run is doing or waiting for, in a sentence."""
    if not run.ended_at and (notice := stopped_runs().get(run.pk)):
        return notice
    match RunState(run.state):
        case RunState.PREPARING:
            return "Preparing the run." + _site_note(run)
        case RunState.READY:
            return "Ready. No device gets it until it is started."
        case RunState.RUNNING if run.is_whole:
            return _whole_status(run) + _site_note(run)
        case RunState.RUNNING:
            return _round_status(run, newest_round(run)) + _site_note(run) + _failure_note(run)
        case RunState.PAUSED:
            return f"Paused. {run.note or 'Devices get no new leases until it resumes.'}"
        case RunState.FINISHING:
            return _finishing_status(run) + _site_note(run)
        case state:
            return f"{state.capitalize()}. {run.note}".strip()


def _whole_status(whole: Run) -> str:
    states = Counter(path.state for path in whole.parts)
    if not (states[RunState.RUNNING] or states[RunState.PAUSED]):
        return "Evaluating each path with its modules as they ended."
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    return f"Paths: {counts}." + " Waiting for devices." * (not present_in(whole).exists())


def _round_status(run: Run, current: Round) -> str:
    if current.state == RoundState.OPEN:
        crews = [] if ready_paces(run) else crews_of(run)
        if crews and all(reasons := [why_incomplete(run, crew) for crew in crews]):
            return f"Waiting for devices: {reasons[0]}."
        return f"Round {current.number}: {closing_of(run, current).reason}."
    doing = "healing the model" if current.heal_id else "merging the updates"
    return f"Round {current.number}: {doing}."


def _finishing_status(run: Run) -> str:
    if run.newest.held_out_loss is None:
        return f"Evaluating the final model{', and closing its audits' * run.plan.audited}."
    if count := run.scores.filter(measured=False).count():
        return f"Scoring the last {counted(count, 'update')}."
    if count := run.audits.awaited().count():
        referee = "" if fits_site(run) else " The site has too little memory to be their referee."
        return f"Waiting for {counted(count, 'audit')} to close.{referee}"
    if run.heals.filter(state__in=Heal.UNDER_WAY).exists():
        return "Healing the final model."
    return "Getting the final model's files ready."


def _site_note(run: Run) -> str:
    """What holds up the site's own work for the run, if anything does."""
    if outages.is_disk_full():
        return " The site's disk is full, so its work waits until the operator makes room."
    late = Q(not_before__lte=timezone.now() - _NOTICEABLE_WAIT)
    owed = Job.objects.filter(late | Q(failures__gt=0), run=run.pk, task__in=_AWAITED_JOBS)
    if not (job := owed.order_by("-failures", "pk").first()):
        return ""
    doing = _AWAITED_JOBS[job.task]
    if job.failures:
        lost = run.lost_blobs.last()
        cause = f"Its storage has lost {lost}." if lost else "The operator's log has the cause."
        return f" The site hit an error in {doing}, and will try again. {cause}"
    others = Job.objects.filter(task=job.task).exclude(run=run.pk).values("run").distinct().count()
    if others:
        return f" Before {doing}, the site has the same to do for {counted(others, 'other run')}."
    return f" The site's workers have yet to begin {doing}."


def _failure_note(run: Run) -> str:
    if count := failing_participants().filter(run=run).count():
        return f" Training keeps failing on {count} of its devices, perhaps for lack of memory."
    return ""


def _pending(row: Mapping[str, Any], open_round: Round) -> PendingLease:
    """From plain values: models and validated terms would be a fifth of a request's time."""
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
