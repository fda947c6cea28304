"""This module keeps a run's training time.

That is the time for which the run has been running, and not stopped. Callers of all these functions
must hold the run's lock.
"""

from django.utils import timezone

from barnraise.coordination.states import RoundState
from barnraise_web.runs.models import Run


def read(run: Run, overtime_seconds: float = 0) -> float:
    """Bring the reading up to now, and return it in seconds.

    Leases that are out train on during a pause, and up to `overtime_seconds` of that time counts.
    """
    now = timezone.now()
    elapsed = max((now - run.timed_at).total_seconds(), 0)
    run.timed_seconds += elapsed if run.timing else min(elapsed, overtime_seconds)
    run.timed_at = now
    run.save(update_fields=["timed_seconds", "timed_at"])
    return run.timed_seconds


def switch(run: Run, on: bool) -> None:
    """Start or stop the run's stopwatch.

    A round that nobody has begun is timed from when the run goes on.
    """
    if on == run.timing:
        return
    read(run)
    run.timing = on
    run.save(update_fields=["timing"])
    if on:
        run.rounds.filter(state=RoundState.OPEN, leases=None).update(opened_at=run.timed_at)
