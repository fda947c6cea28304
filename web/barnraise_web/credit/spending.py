"""This module spends credit on a run's priority, or gives it to a project.

Neither kind of spending moves any rank.
"""

from uuid import UUID

from django.db import transaction
from django.db.models import F, QuerySet

from barnraise.coordination.credit import MILLICREDITS, price_of_max_priority, used_by_work
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.resources import STOPPED, RunState
from barnraise_web.accounts.models import User
from barnraise_web.credit.models import Priority, Spending, Wallet
from barnraise_web.projects.models import Project
from barnraise_web.projects.selectors import require_approved, require_manager
from barnraise_web.runs.models import Run
from barnraise_web.runs.selectors.access import stopped_runs
from barnraise_web.runs.services.locking import announce, locked

MAX_MILLICREDITS = 10**18


@transaction.atomic
def give(user: User, project: Project, millicredits: int, key: UUID) -> None:
    require_approved(project)
    if _spend(user, key, Spending.Kind.GIFT, project, None, millicredits):
        put(millicredits, project_id=project.pk)


def raise_priority(
    user: User, run_id: int, millicredits: int, key: UUID, from_project: bool = False
) -> None:
    with locked(run_id) as run:
        require_wants_devices(run)
        if from_project:
            require_manager(user, run.project)
        kind = Spending.Kind.PROJECT_PRIORITY if from_project else Spending.Kind.PRIORITY
        if _spend(user, key, kind, run.project, run, millicredits):
            price = price_for(run)
            Priority.objects.update_or_create(
                run=run,
                defaults={"millicredits": F("millicredits") + millicredits, "price": price},
                create_defaults={"millicredits": millicredits, "price": price},
            )
            announce(run)


def require_wants_devices(run: Run) -> None:
    if run.mixture_id:
        raise RefusedError(
            Code.WRONG_STATE, f"It has the priority of its mixture, run {run.mixture_id}."
        )
    state = STOPPED if run.pk in stopped_runs() else run.state
    if state not in (RunState.RUNNING, RunState.PAUSED):
        raise RefusedError(Code.WRONG_STATE, f"The run is {state}, so priority would not help it.")


def price_for(run: Run) -> int:
    return price_of_max_priority(run.plan.tokens * run.plan.blueprint.operations_per_token)


def use_priority(run_id: int, work_millicredits: int) -> None:
    """Use up part of the run's priority, now that it has been given work worth this much."""
    if priority := Priority.objects.filter(run=run_id, millicredits__gt=0).first():
        used = used_by_work(priority.millicredits, priority.price, work_millicredits)
        # Two paths of one mixture can do this at once.
        enough = Priority.objects.filter(run=run_id, millicredits__gte=used)
        enough.update(millicredits=F("millicredits") - used)


def return_unused(runs: QuerySet[Run]) -> None:
    """Give whatever is left of the credit that was spent on these runs to their projects."""
    for run_id in Priority.objects.filter(run__in=runs).values_list("run", flat=True):
        with locked(run_id) as run:
            if priority := Priority.objects.filter(run=run).first():
                put(priority.millicredits, project_id=run.project_id)
                priority.delete()


def put(millicredits: int, **whose: int) -> None:
    wallet, _ = Wallet.objects.get_or_create(**whose)  # type: ignore[arg-type]
    Wallet.objects.filter(pk=wallet.pk).update(millicredits=F("millicredits") + millicredits)


def require_may_spend(user: User) -> None:
    if user.verdicts.filter(fraud=True, bans=True, reversed=False, project=None).exists():
        raise RefusedError(Code.BANNED, "A banned account cannot spend credit.")


def in_credit(millicredits: int) -> str:
    """Format millicredits as credit, exactly, which a float cannot do for large sums."""
    whole, part = divmod(abs(millicredits), MILLICREDITS)
    return f"{'-' * (millicredits < 0)}{whole:,}.{part:03}".rstrip("0").rstrip(".")


def _spend(
    user: User, key: UUID, kind: Spending.Kind, project: Project, run: Run | None, millicredits: int
) -> bool:
    """Take a payment from its wallet, or return False if this very payment has been made already.

    The caller must be in a transaction.
    """
    if not 0 < millicredits <= MAX_MILLICREDITS:
        raise RefusedError(Code.INVALID, f"Spend from 0.001 to {in_credit(MAX_MILLICREDITS)}.")
    require_may_spend(user)
    terms = {"kind": kind, "project": project, "run": run, "millicredits": millicredits}
    made, new = Spending.objects.get_or_create(account=user, key=key, defaults=terms)
    if not new:
        if any(getattr(made, name) != value for name, value in terms.items()):
            raise RefusedError(Code.DUPLICATE, "This form has been used. Open the page again.")
        return False
    own = kind != Spending.Kind.PROJECT_PRIORITY
    wallet = Wallet.objects.filter(account=user) if own else Wallet.objects.filter(project=project)
    # One statement checks and takes, so requests at the same time cannot both pass the check.
    enough = wallet.filter(millicredits__gte=millicredits)
    if not enough.update(millicredits=F("millicredits") - millicredits):
        free = in_credit(max(sum(wallet.values_list("millicredits", flat=True)), 0))
        raise RefusedError(
            Code.FORBIDDEN,
            f"{'You' if own else 'The project'} can spend {free} credit, and not "
            f"{in_credit(millicredits)}. Nothing was spent.",
        )
    return True
