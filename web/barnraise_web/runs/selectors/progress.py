"""Where a run stands: its open round, its devices, and the reason for any wait."""

from django.db.models import QuerySet
from django.utils import timezone

from barnraise.coordination.rounds import Closing, Task, decide_closing, too_late
from barnraise.coordination.states import LeaseState, RoundState, UpdateState
from barnraise.protocol.resources import RunState
from barnraise_web.infra import jobs
from barnraise_web.runs.models import Lease, Participant, Round, Run, Update

_RETRYING = "The site hit an error, and will try again. The operator's log has the cause."


def newest_round(run: Run) -> Round:
    """Of a run that has been prepared."""
    return run.rounds.latest("number")


def present_participants() -> QuerySet[Participant]:
    present = Participant.objects.filter(device__present_until__gt=timezone.now())
    return present.exclude(stage=Participant.Stage.LEFT)


def helpers_of(run: Run) -> QuerySet[Participant]:
    """The devices that are with the run now."""
    return present_participants().filter(run=run, run__ended_at=None)


def open_tasks(run: Run, open_round: Round) -> list[Task]:
    """The leases that may yet reach the model, as coordination sees them."""
    out = run.leases.filter(state=LeaseState.ISSUED).select_related("device", "round")
    waiting = run.updates.filter(state__in=[UpdateState.RECEIVED, UpdateState.ACCEPTED])
    tasks = [_task(lease, None, open_round) for lease in out] + [
        _task(update.lease, update, open_round)
        for update in waiting.select_related("lease__device", "lease__round")
    ]
    return [task for task in tasks if not too_late(task.rounds_late)]


def closing_of(run: Run, open_round: Round) -> Closing:
    return decide_closing(open_tasks(run, open_round), run.steps_left, timezone.now().timestamp())


def status_of(run: Run) -> str:
    """What the run is doing or waiting for, in a sentence."""
    match RunState(run.state):
        case RunState.PREPARING:
            return _RETRYING if jobs.is_failing("prepare", run.pk) else "Preparing the text."
        case RunState.RUNNING:
            return _round_status(run, newest_round(run))
        case RunState.FINISHING:
            failing = jobs.is_failing("evaluate", run.newest.pk)
            return _RETRYING if failing else "Evaluating the final model."
        case state:
            return f"{state.capitalize()}. {run.note}".strip()


def _round_status(run: Run, current: Round) -> str:
    if current.state == RoundState.OPEN:
        return f"Round {current.number}: {closing_of(run, current).reason}."
    if jobs.is_failing("merge", current.pk):
        return _RETRYING
    return f"Round {current.number}: merging the updates."


def _task(lease: Lease, update: Update | None, open_round: Round) -> Task:
    return Task(
        device=str(lease.device_id),
        steps=update.steps if update else lease.terms.steps,
        rounds_late=open_round.number - lease.round.number,
        issued_at=lease.issued_at.timestamp(),
        expected_at=lease.expected_at.timestamp() if lease.expected_at else None,
        overdue_at=lease.overdue_at.timestamp(),
        holder_present=lease.device.present,
        handed_in_at=update.received_at.timestamp() if update else None,
        accepted=bool(update and update.state == UpdateState.ACCEPTED),
    )
