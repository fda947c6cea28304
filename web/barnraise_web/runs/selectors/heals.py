"""This module works out what a heal would take out, and what it would cost."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
from django.db.models import QuerySet, Sum
from numpy.typing import NDArray

from barnraise.coordination.heals import describe_heal, repair_steps
from barnraise.coordination.states import HealState, UpdateState
from barnraise.data.provenance import Spans, among, rows_in_shard
from barnraise.data.shards import row_order
from barnraise.protocol.work import DataRange
from barnraise_web.accounts.models import User
from barnraise_web.runs.models import Heal, Run, Shard, Update
from barnraise_web.runs.selectors.lineage import Lineage

Chosen = dict[str, int]
"""This type maps each update's id to the version that it is or will be merged into."""


@dataclass(frozen=True)
class Estimate:
    updates: int
    first_version: int
    by_account: list[tuple[str, int]]
    removed_steps: int
    later_steps: int
    """This field counts all steps since the first version that loses an update."""
    repair_steps: int

    @property
    def kept_steps(self) -> int:
        return self.later_steps - self.removed_steps

    @property
    def cost(self) -> float:
        return self.repair_steps / self.later_steps


def in_merges(run: Run) -> QuerySet[Update]:
    return run.updates.filter(state__in=[UpdateState.MERGING, UpdateState.MERGED])


def chosen_of(updates: QuerySet[Update]) -> Chosen:
    merged = updates.filter(state__in=[UpdateState.MERGING, UpdateState.MERGED])
    return {str(key): number for key, number in merged.values_list("pk", "round__number")}


def estimate(run: Run, chosen: Mapping[str, int]) -> Estimate | None:
    """Return what taking out the chosen updates would remove and cost.

    The result is None if the newest version holds none of them that is within the run's retention.
    """
    lineage = Lineage(run)
    kept = {key: number for key, number in chosen.items() if number >= run.kept_from}
    if not (held := lineage.in_newest(kept)):
        return None
    first, accounts, removed = min(held.values()), Counter[str](), 0
    later = in_merges(run).filter(round__number__gte=first)
    for key, steps, account in later.values_list("pk", "steps", "lease__device__owner__shown_as"):
        if str(key) in held:
            accounts[account] += 1
            removed += steps
    line = lineage.line_to(run.newest.number)
    rounds = later.values_list("round__number").annotate(Sum("steps")).order_by()
    steps = sum(steps for number, steps in rounds if number in line)
    repair = repair_steps(run.plan, run.newest.position, removed, steps)
    return Estimate(len(held), first, accounts.most_common(), removed, steps, repair)


def marked_work(run: Run) -> dict[Heal, Chosen]:
    """Return the marked updates that the newest version holds, and a new heal could take out."""
    lineage, coming = Lineage(run), run.heals.filter(state__in=Heal.UNDER_WAY)
    return {} if coming.exists() else _to_repeat(run, lineage, lineage.in_newest)


def brought_back(run: Run, way_back: Heal) -> dict[Heal, Chosen]:
    """Return the false or withdrawn work that a rollback or an undo would also bring back.

    The result leaves out what the project has put back on purpose, by undoing the work's last heal.
    """
    lineage, undone = Lineage(run), way_back.undoes

    def restored(updates: Mapping[str, int]) -> Chosen:
        if way_back.back_to:
            return lineage.held_by(way_back.back_to.number, updates)
        assert undone
        return {key: updates[key] for key in updates.keys() & (undone.removed or undone.updates)}

    def is_unwanted(first: Heal) -> bool:
        last = first.repetitions.last() or first
        return not (first.by_choice or last.undos.exists() or (undone and undone.first == first))

    found = _to_repeat(run, lineage, restored)
    return {first: chosen for first, chosen in found.items() if is_unwanted(first)}


def let_in_by_undoing(heal: Heal) -> list[User]:
    """Return the accounts that this heal keeps out, and that no other heal in any path does."""
    standing = Heal.objects.filter(run__in=heal.run.root.training_runs, cleared=False)
    others = standing.exclude(pk=heal.first.pk).exclude(state=HealState.DROPPED)
    return list(heal.first.barred.exclude(pk__in=others.exclude(barred=None).values("barred")))


def _to_repeat(
    run: Run, lineage: Lineage, held: Callable[[Mapping[str, int]], Chosen]
) -> dict[Heal, Chosen]:
    """Return the marked updates that `held` selects, by the first heal that marked them.

    Updates beyond the run's retention are left out.
    """
    found = defaultdict[Heal, Chosen](dict)
    for heal, updates in lineage.marks.items():
        if kept := {key: n for key, n in held(updates).items() if n >= run.kept_from}:
            found[heal.first] |= kept
    return dict(found)


def refund_for(run: Run, heal: Heal) -> int:
    """Return the steps that the heal would add to the budget if it were applied now."""
    spent = run.newest.position.spent
    if heal.back_to:
        return spent - heal.back_to.position.spent
    if undone := heal.undoes:
        untouched = undone.result_id == run.head_id
        return -undone.refund if untouched else min(undone.refund, spent)
    cost = estimate(run, heal.removed)
    return cost.repair_steps if cost else 0


def describe(heal: Heal, number: int, refund: int) -> str:
    if heal.back_to:
        return f"Version {number} went back to {heal.back_to}, with the budget that was left there."
    if heal.undoes:
        return f"Version {number} put back what {heal.undoes.result} took out. {heal.reason}"
    updates = heal.removed
    return f"{describe_heal(number, len(updates), min(updates.values()), refund)} {heal.reason}"


def origins_of(run: Run, shard: Shard) -> NDArray[np.int64]:
    """Return the number that each of the shard's rows has in the whole text."""
    if shard.origins_hash:
        return np.fromfile(run.store.path(shard.origins_hash), "<i8")
    first = run.shards.filter(held_out=False, edition=0)
    rows = first.aggregate(rows=Sum("rows"))["rows"]
    gone = run.withdrawals.filter(edition__lte=shard.edition).values_list("rows", flat=True)
    return rows_in_shard(shard.place, first.count(), rows, [s for spans in gone for s in spans])


def readers_of(run: Run, rows: Spans) -> Chosen:
    """Return the merged updates whose steps read any of the given rows."""
    shards = {shard.hash: shard for shard in run.shards.filter(held_out=False)}

    @cache
    def places(blob_hash: str, seed: int) -> NDArray[np.intp]:
        shard = shards[blob_hash]
        return np.flatnonzero(among(origins_of(run, shard), rows)[row_order(shard.rows, seed)])

    def reads(ranges: Iterable[DataRange]) -> bool:
        bounds = ((places(r.shard.hash, r.seed), [r.first, r.first + r.count]) for r in ranges)
        return any(np.ptp(np.searchsorted(found, span)) for found, span in bounds)

    chosen = {}
    for update in in_merges(run).select_related("lease", "round").iterator():
        lease = update.lease.terms.as_done(update.own_steps)
        if update.round and reads([*lease.data, *(lease.head_start or lease).data]):
            chosen[str(update.pk)] = update.round.number
    return chosen


def read_before_fork(run: Run, rows: Spans) -> bool:
    """Return whether the run was forked from a checkpoint whose work read the given rows."""
    if not (origin := run.forked_from):
        return False
    held = Lineage(origin.run).held_by(origin.number, readers_of(origin.run, rows))
    return bool(held) or read_before_fork(origin.run, rows)
