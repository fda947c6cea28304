"""This module sets who may help a run, and places and lifts the operator's stops."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from django.conf import settings
from django.db import transaction
from django.db.models import Q

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.recipe import Access
from barnraise.protocol.resources import RunState
from barnraise.protocol.sockets import Halt, Wake
from barnraise_web.accounts import mail
from barnraise_web.accounts.models import User
from barnraise_web.infra import chores, events
from barnraise_web.projects.oversight import log
from barnraise_web.projects.selectors import require_manager, require_operator
from barnraise_web.runs.models import Heal, Run, Stop, Version
from barnraise_web.runs.selectors.access import least_open, stop_on, stopped_runs
from barnraise_web.runs.selectors.lineage import stops_in_force, tainted_among
from barnraise_web.runs.services import stopwatch
from barnraise_web.runs.services.locking import announce, locked, locked_mixture

_MOST_RUNS_IN_A_MAIL = 50


def set_access(user: User, run_id: int, access: Access) -> None:
    """Change the run's access.

    Leases that are out still come in. A mixture and its paths have one access.
    """
    with locked_mixture(run_id) as run:
        require_manager(user, run.project)
        require_own_access(run)
        if access != run.access:
            change = f"Changed the run's access from {run.access} to {access}."
            log(user, change, run.project, run.pk)
            _spread_access(run, access)
            events.tell([events.ALL_DEVICES], Wake())


def require_own_access(run: Run) -> None:
    if run.is_blend:
        raise RefusedError(Code.WRONG_STATE, "A merged model is as open as its least open part.")
    if not run.started_at:  # Its samples were chosen for the access that it has.
        raise RefusedError(Code.WRONG_STATE, "The run has not started. Change its settings.")


def _spread_access(run: Run, access: str) -> None:
    Run.objects.filter(pk=run.pk).update(access=access)
    for path in run.parts:
        _spread_access(path, access)
    for blend in Run.objects.filter(blended_from__run=run):
        _spread_access(blend, least_open(Run.objects.filter(versions__blends=blend)))


def readmit(user: User, run_id: int, username: str) -> None:
    with locked_mixture(run_id) as run:
        require_manager(user, run.project)
        for account in run.barred.filter(username=username):
            for each in run.family:
                each.barred.remove(account)
            for heal in Heal.objects.filter(run__in=run.family, barred=account):
                heal.barred.remove(account)
            log(user, "Let an account back into the run.", run.project, run.pk)


@transaction.atomic
def stop(user: User, run: Run | None, reason: str) -> None:
    """Stop a run and all that builds on it, or the whole site if `run` is None.

    Only an operator can lift the stop. The paths of a model train the same modules, so a stop on
    one is put on their mixture.
    """
    require_operator(user)
    run = run and run.root
    if not Stop.objects.filter(run=run).exists():
        made = Stop.objects.create(run=run, reason=reason)
        reached = _note(user, run, f"Stopped the {'run' if run else 'site'}: {reason}")
        _tell_owners(reached, "has stopped", made.notice_for)
    for halt in halts():
        events.tell([events.ALL_DEVICES], halt)


@transaction.atomic
def lift_stop(user: User, run: Run | None) -> None:
    require_operator(user)
    run = run and run.root
    stops = Stop.objects.filter(Q(run__in=run.family) if run else Q(run=None))
    if stops.exists():
        reached = _note(user, run, f"Lifted the stop on the {'run' if run else 'site'}.")
        stops.delete()
        freed = [each for each in reached if not stop_on(each)]
        _tell_owners(freed, "has lifted the stop on", lambda _: "It is no longer stopped.")
        events.tell([events.ALL_DEVICES], Wake())


def time_stops() -> None:
    """Keep stops out of training times. A stop reaches many runs, and changes none of them."""
    stopped = Q(pk__in=list(stopped_runs()))
    wrong = Run.objects.filter(
        (stopped & Q(timing=True)) | (~stopped & Q(timing=False)), state=RunState.RUNNING
    )
    for run_id in wrong.values_list("pk", flat=True):
        with locked(run_id) as run:
            stopwatch.switch(run, run.state == RunState.RUNNING and run_id not in stopped_runs())


def halts() -> list[Halt]:
    """Return the halts that devices are told of.

    The finished heirs of a stopped run are left out, since they can be many and have no lease.
    """
    stops = stops_in_force()
    told = Run.objects.filter(Q(stop__isnull=False) | Q(ended_at=None), pk__in=list(stops.runs))
    whole_site = [Halt(run=None)] if stops.site else []
    return whole_site + [Halt(run=run_id) for run_id in told.values_list("pk", flat=True)]


def bequeath(run: Run) -> None:
    """Pass the run's stop and taint to the runs that build on it, before it is deleted."""
    stops = stops_in_force().runs
    heirs = Run.objects.filter(pretrained_from__run__in=run.family)
    bases = Version.objects.filter(pk__in=heirs.values("pretrained_from"))
    heirs.filter(pretrained_from__in=tainted_among(bases)).update(lost_tainted_base=True)
    for heir, parent in heirs.filter(stop=None).values_list("pk", "pretrained_from__run"):
        if stop := stops.get(parent):
            Stop.objects.create(run_id=heir, reason=stop.reason, created_at=stop.created_at)


def _note(user: User, run: Run | None, text: str) -> list[Run]:
    """Log the text, refresh the pages of all runs that the stop reaches, and return those runs.

    The stop must still exist.
    """
    log(user, text, run.project if run else None, run.pk if run else None)
    reached = [key for key, stop in stops_in_force().runs.items() if run and stop.run_id == run.pk]
    affected = Run.objects.filter(Q(pk__in=reached) if run else Q(ended_at=None))
    for each in (runs := list(affected.select_related("project__owner").order_by("pk"))):
        announce(each)
    chores.call(time_stops.__name__)
    return runs


def _tell_owners(runs: Iterable[Run], deed: str, news: Callable[[int], str]) -> None:
    """Send the runs' owners one mail each, even if they have not asked for their projects' mail."""
    owned = defaultdict[User, list[Run]](list)
    for run in runs:
        if run.pk == run.root_id and run.project.owner.is_active:
            owned[run.project.owner].append(run)
    for owner, theirs in owned.items():
        which = f"your run {theirs[0]}" if len(theirs) == 1 else f"{len(theirs):,} of your runs"
        paragraphs = (
            f"{run} of {run.project.path}\n{settings.PUBLIC_URL}{run.get_absolute_url()}\n"
            f"{news(run.pk)}"
            for run in theirs[:_MOST_RUNS_IN_A_MAIL]
        )
        mail.post(owner.email, f"The operator {deed} {which}", "\n\n".join(paragraphs))
