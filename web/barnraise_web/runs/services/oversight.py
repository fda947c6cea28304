"""Who may help a run, and the operator's stop."""

from django.db import transaction
from django.db.models import Q

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.recipe import Access
from barnraise.protocol.sockets import Halt, Wake
from barnraise_web.accounts.models import User
from barnraise_web.infra import events
from barnraise_web.projects.oversight import log
from barnraise_web.projects.selectors import require_manager, require_operator
from barnraise_web.runs.models import Run, Stop, Version
from barnraise_web.runs.selectors.access import least_open
from barnraise_web.runs.selectors.lineage import stops_in_force, tainted_among
from barnraise_web.runs.services.locking import announce, locked_whole


def set_access(user: User, run_id: int, access: Access) -> None:
    """Leases that are out still come in. A whole and its paths have one access."""
    with locked_whole(run_id) as run:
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
    with locked_whole(run_id) as run:
        require_manager(user, run.project)
        for account in run.barred.filter(username=username):
            for each in (run, *run.parts):
                each.barred.remove(account)
            log(user, "Let an account back into the run.", run.project, run.pk)


@transaction.atomic
def stop(user: User, run: Run | None, reason: str) -> None:
    """A run and all that builds on it, or with None the whole site. Only an operator lifts it.

    The paths of a model train the same modules, so a stop on one is put on their whole.
    """
    require_operator(user)
    run = run and (run.whole or run)
    if not Stop.objects.filter(run=run).exists():
        Stop.objects.create(run=run, reason=reason)
        _note(user, run, f"Stopped the {'run' if run else 'site'}: {reason}")
    for halt in halts():
        events.tell([events.ALL_DEVICES], halt)


@transaction.atomic
def lift_stop(user: User, run: Run | None) -> None:
    require_operator(user)
    run = run and (run.whole or run)
    stops = Stop.objects.filter(Q(run=run) | Q(run__whole=run) if run else Q(run=None))
    if stops.exists():
        _note(user, run, f"Lifted the stop on the {'run' if run else 'site'}.")
        stops.delete()
        events.tell([events.ALL_DEVICES], Wake())


def halts() -> list[Halt]:
    """What devices are told. The finished heirs of a stopped run can be many, and have no lease."""
    stops = stops_in_force()
    told = Run.objects.filter(Q(stop__isnull=False) | Q(ended_at=None), pk__in=list(stops.runs))
    whole_site = [Halt(run=None)] if stops.site else []
    return whole_site + [Halt(run=run_id) for run_id in told.values_list("pk", flat=True)]


def bequeath(run: Run) -> None:
    """Leave its stop and its taint with the runs that build on it, before it is deleted."""
    stops = stops_in_force().runs
    heirs = Run.objects.filter(pretrained_from__run__in=[run, *run.parts])
    bases = Version.objects.filter(pk__in=heirs.values("pretrained_from"))
    heirs.filter(pretrained_from__in=tainted_among(bases)).update(lost_tainted_base=True)
    for heir, parent in heirs.filter(stop=None).values_list("pk", "pretrained_from__run"):
        if stop := stops.get(parent):
            Stop.objects.create(run_id=heir, reason=stop.reason, created_at=stop.created_at)


def _note(user: User, run: Run | None, text: str) -> None:
    """While the stop exists, so that the pages of all that it reaches are refreshed."""
    log(user, text, run.project if run else None, run.pk if run else None)
    reached = [key for key, stop in stops_in_force().runs.items() if run and stop.run_id == run.pk]
    for affected in Run.objects.filter(Q(pk__in=reached) if run else Q(ended_at=None)):
        announce(affected)
