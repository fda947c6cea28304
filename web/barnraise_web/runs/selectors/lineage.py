"""Whose work a version holds, through its run's rollbacks, heals and origins."""

from collections.abc import Collection, Mapping
from functools import cached_property

from django.db.models import F

from barnraise.coordination.heals import Line, removed_from, still_in
from barnraise.protocol.trees import tree_in
from barnraise_web.runs.models import Heal, Run, Version


class Lineage:
    def __init__(self, run: Run) -> None:
        self._run = run
        jumps = run.versions.filter(era__gt=0, parent__number__lt=F("number") - 1)
        self._rollbacks = dict(jumps.values_list("number", "parent__number"))
        heals = run.heals.filter(kind=Heal.Kind.REMOVAL).select_related("result")
        self._heals = list(heals.prefetch_related("undos__result"))
        self._removals = [heal.removal for heal in self._heals]

    def line_to(self, number: int) -> Line:
        return Line(number, self._rollbacks)

    @cached_property
    def removed(self) -> set[str]:
        """The updates that heals have taken out of the newest version."""
        return removed_from(self.line_to(self._run.newest.number), self._removals)

    def in_newest(self, updates: Mapping[str, int]) -> dict[str, int]:
        return self.held_by(self._run.newest.number, updates)

    def held_by(self, number: int, updates: Mapping[str, int]) -> dict[str, int]:
        return still_in(self.line_to(number), updates, self._removals)

    def taken_out_of(self, numbers: Collection[int]) -> set[str]:
        """The updates that heals have removed, and that none of those versions holds."""
        marked = {key: n for removal in self._removals for key, n in removal.updates.items()}
        return set(marked).difference(*(self.held_by(number, marked) for number in numbers))

    def can_undo(self, heal: Heal) -> bool:
        line = self.line_to(self._run.newest.number)
        return heal.kind == Heal.Kind.REMOVAL and heal.removal.holds_on(line)

    def taint_of(self, number: int) -> str:
        """In words, or empty for a version that holds nothing that a heal has marked."""
        return self.taint_beyond_its_base(number) or self._base_taint

    def taint_of_modules(self) -> str:
        """What a path has left in its modules. Its newest version may lag behind them."""
        return self._own_taint(self._run.newest.number) or self._base_taint

    def taint_beyond_its_base(self, number: int) -> str:
        return self._own_taint(number) or self._inherited or self._shared_taint(number)

    @cached_property
    def _base_taint(self) -> str:
        origin = self._run.plan.origin if self._run.plan_data else None
        if not origin or (tree := tree_in(origin.name)) is None:
            return ""
        base = Version.objects.filter(run=tree, weights_hash=origin.weights.hash).first()
        if base and Lineage(base.run).taint_of(base.number):
            return f"Run {self._run.pk} is tainted: so is its base, {origin.name}."
        return ""

    def _own_taint(self, number: int) -> str:
        for heal in self._heals:
            if not heal.cleared and (count := len(self.held_by(number, heal.updates))):
                return (
                    f"Version {number} of run {self._run.pk} is tainted: it holds {count:,} "
                    f"update{'s' * (count != 1)} marked for removal. {heal.reason}"
                )
        return ""

    def _shared_taint(self, number: int) -> str:
        """A path's version has what the others had done to its modules by then."""
        if not ((whole := self._run.whole) and (paths := whole.plan.paths)):
            return ""
        modules = enumerate(paths.modules_of(self._run.path))
        sharers = {path for pair in modules for path in paths.users_of(*pair)} - {self._run.path}
        for other in whole.paths.filter(path__in=sharers, heals__isnull=False).distinct():
            made_at = self._run.versions.get(number=number).created_at
            then = other.versions.filter(created_at__lte=made_at).last()
            if then and Lineage(other)._own_taint(then.number):
                return (
                    f"Version {number} of run {self._run.pk} is tainted: it shares a module with "
                    f"a tainted version of run {other.pk}."
                )
        return ""

    @cached_property
    def _inherited(self) -> str:
        origin, subject = (
            self._run.forked_from,
            f"Run {self._run.pk} is tainted: it was forked from",
        )
        if origin and Lineage(origin.run).taint_of(origin.number):
            return f"{subject} a tainted checkpoint."
        for part in self._run.blended_from.all() if self._run.is_blend else ():
            if Lineage(part.run).taint_of(part.number):
                return f"Run {self._run.pk} is tainted: so is a model that was merged into it."
        if origin and self._run.withdrawals.filter(inherited=True).exists():
            return f"{subject} a checkpoint that had learnt text which it has withdrawn."
        return ""
