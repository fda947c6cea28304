"""This module orders heals, undos and rollbacks, and moves them on. `rounds.py` applies them."""

from collections.abc import Collection, Mapping

from django.db.models import Q, QuerySet

from barnraise.coordination.states import HealState
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.resources import RunState
from barnraise.protocol.wording import counted
from barnraise_web.accounts.models import User
from barnraise_web.infra import chores, jobs
from barnraise_web.projects.oversight import log
from barnraise_web.projects.selectors import require_manager
from barnraise_web.runs.models import Heal, Run, Update, Version
from barnraise_web.runs.paths.selectors import refuse_a_mixture
from barnraise_web.runs.selectors.authors import done_by_accounts
from barnraise_web.runs.selectors.heals import (
    Chosen,
    brought_back,
    chosen_of,
    in_merges,
    let_in_by_undoing,
    marked_work,
)
from barnraise_web.runs.selectors.horizon import require_round
from barnraise_web.runs.selectors.lineage import Lineage
from barnraise_web.runs.services import oversight, rounds
from barnraise_web.runs.services.creating import refuse_a_blend
from barnraise_web.runs.services.locking import announce, locked, locked_mixture, shift

UNDER_WAY = Heal.UNDER_WAY


def picked(run: Run, accounts: Collection[str], first: int | None, last: int | None) -> Chosen:
    """Return the accounts' work in rounds `first` to `last`, or everyone's if none is named."""
    updates = _work_of(run, accounts) if accounts else in_merges(run)
    chosen = chosen_of(updates.filter(round__number__range=(first or 0, last or 2**31)))
    remedy = "Heal from there on, or go back to a checkpoint."
    require_round(run, min(chosen.values(), default=run.kept_from), remedy)
    return chosen


def in_other_paths(path: Run, accounts: Collection[str]) -> dict[Run, Chosen]:
    """Return all the work of the accounts, for each other path that holds some."""
    others = [other for other in path.root.training_runs if other != path]
    found = {other: chosen_of(_work_of(other, accounts)) for other in others}
    return {other: chosen for other, chosen in found.items() if Lineage(other).in_newest(chosen)}


def followed(path: Run, accounts: Collection[str]) -> dict[Run, Chosen]:
    """Return what `in_other_paths` does, for a heal of all the paths.

    The heal is refused if any of that work is beyond its path's retention.
    """
    for other, chosen in (found := in_other_paths(path, accounts)).items():
        remedy = f"That is in {other.name}, so heal each path by itself."
        require_round(other, min(chosen.values()), remedy)
    return found


def _work_of(run: Run, accounts: Collection[str]) -> QuerySet[Update]:
    return in_merges(run).filter(done_by_accounts(User.objects.filter(shown_as__in=accounts)))


def heal_by_choice(
    user: User,
    run_id: int,
    accounts: Collection[str],
    span: tuple[int | None, int | None],
    bar: bool,
    every_path: bool = False,
) -> None:
    """Order a heal that takes out the work that the project has chosen.

    Nobody is banned, and all keep their credit. `bar` keeps the accounts out of the run.
    """
    with locked_mixture(run_id) as mixture, locked(run_id) as run:
        require_may_heal(user, run)
        chosen = picked(run, accounts, *span)
        if not Lineage(run).in_newest(chosen):
            raise RefusedError(Code.WRONG_STATE, "The model holds none of that work.")
        # The reason is stored, so it has no name that may come to be hidden.
        whose = counted(len(set(accounts)), "account") if accounts else "all accounts"
        barred = User.objects.filter(shown_as__in=accounts if bar else [])
        _order_by_choice(run, chosen, whose, user).barred.set(barred)
        for other, theirs in followed(run, accounts).items() if every_path else ():
            with locked(other.pk) as path:
                _order_by_choice(path, theirs, whose, user).barred.set(barred)
        if barred:
            _bar(mixture, barred)
            log(user, f"Kept {whose} out of the run.", run.project, run.pk)


def _order_by_choice(run: Run, chosen: Chosen, whose: str, user: User) -> Heal:
    within = f"rounds {min(chosen.values())} to {max(chosen.values())}"
    reason = f"The project chose to remove the work of {whose} in {within}."
    heal = order_removal(run, chosen, reason, user, by_choice=True)
    assert heal
    return heal


def _bar(run: Run, accounts: QuerySet[User]) -> None:
    """Keep the accounts out of the run, and set their unmerged updates aside.

    They are kept out of all the paths of a mixture, since the paths move the same modules.
    """
    run.barred.add(*accounts)
    rounds.set_aside(run, "its account is kept out of this run", done_by_accounts(accounts))
    for part in run.parts:
        with locked(part.pk) as path:
            _bar(path, accounts)


def heal_again(user: User, run_id: int) -> None:
    """Take out the marked work that a rollback or an undo has brought back."""
    with locked(run_id) as run:
        _repeat(run, healable_again(user, run), user)


def healable_again(user: User, run: Run) -> dict[Heal, Chosen]:
    require_may_heal(user, run)
    if not (found := marked_work(run)):
        reason = "A heal is under way, or the model holds no marked work that one could take out."
        raise RefusedError(Code.WRONG_STATE, reason)
    return found


def undo(user: User, run_id: int, heal_id: int) -> None:
    """Undo a heal, and let in again the accounts that it alone keeps out of the run."""
    with locked_mixture(run_id), locked(run_id) as run:
        heal = undoable(user, run, heal_id)
        for account in let_in_by_undoing(heal):
            oversight.readmit(user, run.pk, account.username)
        take_back(run, heal, "The project undid that heal.", user, clear=heal.by_choice)


def undoable(user: User, run: Run, heal_id: int) -> Heal:
    require_may_heal(user, run)
    heal = run.heals.filter(pk=heal_id).first()
    if not heal or not Lineage(run).can_undo(heal):
        raise RefusedError(Code.WRONG_STATE, "The model is not under that heal now.")
    return heal


def roll_back(user: User, checkpoint: Version) -> None:
    with locked(checkpoint.run_id) as run:
        require_may_roll_back(user, run)
        if checkpoint.pk == run.head_id:
            raise RefusedError(Code.WRONG_STATE, "That is the newest version already.")
        if not run.heals.filter(back_to=checkpoint, state__in=UNDER_WAY).exists():
            reason = f"The project chose to go back to {checkpoint}."
            _order_way_back(run, user, kind=Heal.Kind.ROLLBACK, back_to=checkpoint, reason=reason)


def require_may_roll_back(user: User, run: Run) -> None:
    require_may_heal(user, run)
    if run.mixture_id:
        raise RefusedError(
            Code.WRONG_STATE,
            "Other paths have moved its modules since. Heal the rounds that you want out instead.",
        )


def require_may_heal(user: User, run: Run) -> None:
    require_manager(user, run.project)
    refuse_a_blend(run)
    refuse_a_mixture(run)
    if not run.head or run.state in (RunState.READY, RunState.CANCELLED):
        raise RefusedError(
            Code.WRONG_STATE,
            f"A run that is {run.state} cannot be changed."
            + " Fork one of its checkpoints." * bool(run.head and run.ended_at),
        )


def order_removal(
    run: Run, chosen: Chosen, reason: str, by: User | None = None, by_choice: bool = False
) -> Heal | None:
    """Order a heal that takes out the chosen updates, if there are any.

    The caller must hold the run's lock. From this moment the versions that hold the updates are
    marked. Updates beyond the run's retention cannot be taken out, so their marks stay.
    """
    if not chosen:
        return None
    if min(chosen.values()) < run.kept_from:
        reason += f" Rounds before {run.kept_from} are no longer kept, and cannot be healed."
    return _order(
        run, by, kind=Heal.Kind.REMOVAL, updates=chosen, reason=reason, by_choice=by_choice
    )


def take_back(run: Run, heal: Heal, reason: str, by: User, clear: bool) -> None:
    """Undo a heal, and any heal that has repeated it.

    An undo waits its turn, so the heal may still be under way. The caller must hold the run's lock.
    """
    family = run.heals.filter(Q(pk=heal.first.pk) | Q(repeats=heal.first))
    if clear:
        family.update(cleared=True)
    for each in filter(Lineage(run).is_in_force, family.exclude(undos__state__in=UNDER_WAY)):
        _order_way_back(run, by, kind=Heal.Kind.UNDO, undoes=each, reason=reason)


def keep_healing() -> float | None:
    healing = set(Heal.objects.filter(state__in=UNDER_WAY).values_list("run", flat=True))
    for run_id in healing:
        with locked(run_id) as run:
            _advance(run)
    return chores.WATCH_SECONDS if healing else None


def record_worked_out(heal: Heal, era: int, removed: Chosen, influence_hash: str) -> None:
    with locked(heal.run_id) as run:
        heal.refresh_from_db(fields=["state"])
        if heal.state == HealState.WAITING and era == run.newest.era:
            shift(heal, HealState.READY, era=era, removed=removed, influence_hash=influence_hash)
            _advance(run)


def record_moot(heal: Heal) -> None:
    with locked(heal.run_id) as run:
        heal.refresh_from_db(fields=["state"])
        if heal.state == HealState.WAITING:
            shift(heal, HealState.DROPPED)
            announce(run)


def _order_way_back(run: Run, by: User, **fields: object) -> None:
    """Order a rollback or an undo, and the heals that must follow it.

    They are all ordered at once, so that the run cannot finish in between.
    """
    _repeat(run, brought_back(run, _order(run, by, **fields)), None)


def _repeat(run: Run, work: Mapping[Heal, Chosen], by: User | None) -> None:
    for first, chosen in work.items():
        terms = {"reason": first.reason, "by_choice": first.by_choice}
        _order(run, by, kind=Heal.Kind.REMOVAL, updates=chosen, repeats=first, **terms)


def _order(run: Run, by: User | None, **fields: object) -> Heal:
    heal = run.heals.create(**fields)
    log(by, heal.reason, run.project, run.pk)
    if run.state == RunState.CANCELLED:
        shift(heal, HealState.DROPPED)
    _advance(run)
    chores.call(keep_healing.__name__, chores.WATCH_SECONDS)
    announce(run)
    return heal


def _advance(run: Run) -> None:
    if not (heal := run.heals.filter(state__in=UNDER_WAY).first()):
        return
    if heal.state == HealState.READY and heal.era != run.newest.era:
        shift(heal, HealState.WAITING)
    if heal.state == HealState.WAITING:
        if max(heal.updates.values(), default=0) <= run.newest.number:
            jobs.enqueue("heal", heal.pk, run.pk)
    elif run.state in (RunState.FINISHING, RunState.FINISHED):
        rounds.reopen(run)
    else:
        rounds.close_if_due(run)
