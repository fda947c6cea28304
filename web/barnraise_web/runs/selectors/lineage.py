"""This module traces where a version's weights come from, with their taints and stops.

Within a run, weights pass through rollbacks and heals. Between runs, they pass to a fork, to a
merged model, to a fine-tune of a base or of an upload, and among the paths of one model.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property

from django.db.models import F, Q, QuerySet
from django.db.models.functions import Coalesce

from barnraise.coordination.heals import Line, Order, removed_from, standing_marks, still_in
from barnraise.coordination.states import UpdateState
from barnraise.protocol.blueprint import Origin
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.log import hash_of
from barnraise_web.runs.models import Heal, Run, Stop, Update, Version
from barnraise_web.runs.paths.selectors import sharers_of

_PARENTS = ("forked_from__run", "blended_from__run", "pretrained_from__run", "mixture")
"""These lookups lead from a run to the runs whose weights it builds on."""


class Lineage:
    """A lineage is one run's history, as it was when the lineage was made."""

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
        """Return the ids of the updates that heals have taken out of the newest version."""
        return removed_from(self.line_to(self._run.newest.number), self._removals)

    def in_newest(self, updates: Mapping[str, int]) -> dict[str, int]:
        return self.held_by(self._run.newest.number, updates)

    def held_by(self, number: int, updates: Mapping[str, int]) -> dict[str, int]:
        return still_in(self.line_to(number), updates, self._removals)

    def what_dropped(self, update: Update) -> str:
        """Return, in words, why the newest version lacks an update that was merged.

        For any other update the result is empty.
        """
        if update.state != UpdateState.MERGED or not update.round:
            return ""
        if update.round.number not in self.line_to(self._run.newest.number):
            return "the run went back to before it"
        return "a heal took it out" * (str(update.pk) in self.removed)

    def taken_out_of(self, numbers: Collection[int]) -> set[str]:
        """Return the updates that heals have removed, and that none of these versions holds."""
        marked = {key: n for removal in self._removals for key, n in removal.updates.items()}
        return set(marked).difference(*(self.held_by(number, marked) for number in numbers))

    def can_undo(self, heal: Heal) -> bool:
        line = self.line_to(self._run.newest.number)
        return heal.kind == Heal.Kind.REMOVAL and heal.removal.holds_on(line)

    def is_in_force(self, heal: Heal) -> bool:
        """Return whether a removal is under way, or still applies to the newest version."""
        return heal.state in Heal.UNDER_WAY or self.can_undo(heal)

    @cached_property
    def marks(self) -> dict[Heal, Mapping[str, int]]:
        """Return the updates that taint any version that holds them, by removal, oldest first."""
        orders = [
            Order(
                number=heal.pk,
                updates=heal.updates,
                by_choice=heal.by_choice,
                cleared=heal.cleared,
                in_force=self.is_in_force(heal),
                last_undo=max((undo.pk for undo in heal.undos.all()), default=0),
            )
            for heal in self._heals
        ]
        return dict(zip(self._heals, standing_marks(orders), strict=True))

    def taint_of(self, number: int) -> str:
        """Return the version's taint in words, or an empty string if it holds nothing marked."""
        return self.taint_beyond_its_base(number) or self._base_taint

    def taint_of_modules(self) -> str:
        """Return the taint that a path has left in its modules.

        The path's newest version may lag behind those modules.
        """
        return self._own_taint(self._run.newest.number) or self._inherited or self._base_taint

    def taint_beyond_its_base(self, number: int) -> str:
        return self._own_taint(number) or self._inherited or self._shared_taint(number)

    @cached_property
    def _base_taint(self) -> str:
        base = self._run.root.pretrained_from
        return f"Run {self._run.pk} is tainted: so is its base." if base and taint_of(base) else ""

    def _own_taint(self, number: int) -> str:
        for heal, updates in self.marks.items():
            if count := len(self.held_by(number, updates)):
                return (
                    f"Version {number} of run {self._run.pk} is tainted: it holds {count:,} "
                    f"update{'s' * (count != 1)} marked for removal. {heal.reason}"
                )
        return ""

    def _shared_taint(self, number: int) -> str:
        """Return the taint that a path's version has from the paths that share its modules.

        A path's version holds what the other paths had done to its modules by then.
        """
        for other in sharers_of(self._run).filter(heals__isnull=False).distinct():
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
        run, subject = self._run, f"Run {self._run.pk} is tainted:"
        if run.root.lost_tainted_base:
            return f"{subject} so was its base, which has been deleted."
        if any(map(taint_of, run.blended_from.all() if run.is_blend else ())):
            return f"{subject} so is a model that was merged into it."
        if run.forked_from and taint_of(run.forked_from):
            return f"{subject} it was forked from a tainted checkpoint."
        if run.forked_from and run.withdrawals.filter(inherited=True).exists():
            learnt = "had learnt text which it has withdrawn"
            return f"{subject} it was forked from a checkpoint that {learnt}."
        return ""


def taint_of(version: Version) -> str:
    return Lineage(version.run).taint_of(version.number)


def taint_of_mixture(mixture: Run) -> str:
    """Return the taint of the modules of a model of paths, as they are now."""
    return next(filter(None, (Lineage(path).taint_of_modules() for path in mixture.parts)), "")


def taints_beyond_their_bases(versions: QuerySet[Version]) -> dict[int, str]:
    """Return each version's taint, apart from that of its base, by the version's id.

    Only suspects are loaded, since a tree can have thousands of versions.
    """
    plain = Q(run__heals=None, run__forked_from=None, run__blended_from=None, run__mixture=None)
    innocent = versions.filter(plain, run__lost_tainted_base=False)
    suspects = versions.exclude(pk__in=innocent.values("pk")).select_related("run")
    found = {v.pk: Lineage(v.run).taint_beyond_its_base(v.number) for v in suspects}
    return {key: taint for key, taint in found.items() if taint}


def tainted_among(versions: QuerySet[Version]) -> set[int]:
    """Return the ids of the tainted versions. A base that many of them share is looked at once."""
    base_of = Coalesce("run__mixture__pretrained_from", "run__pretrained_from")
    is_tainted = cache(lambda base: bool(taint_of(Version.objects.get(pk=base))))
    through_bases = (
        key for key, base in versions.values_list("pk", base_of) if base and is_tainted(base)
    )
    return {*taints_beyond_their_bases(versions), *through_bases}


def ancestry_of(version: Version) -> list[Version]:
    """Return the version and the checkpoints that it was forked or merged from.

    The version credits the work of them all.
    """
    versions = [version]
    for each in versions:
        parents = [
            each.run.forked_from,
            *(each.run.blended_from.all() if each.run.is_blend else ()),
        ]
        versions += [parent for parent in parents if parent and parent not in versions]
    return versions


def version_behind(origin: Origin, tensors_hash: str) -> Version | None:
    """Return the site's version that a pretrained model is a download or a mirror of, if any."""
    versions = Version.objects.select_related("run").order_by("pk")
    found = list(versions.filter(Q(hash=tensors_hash) | Q(exported_hash=tensors_hash)))
    if carried := origin.carried_from:
        numbered = versions.filter(number=carried.version).iterator()
        found += [version for version in numbered if hash_of(version.entry) == carried.entry]
    return next((version for version in found if not _is_as_imported(version)), None)


def _is_as_imported(version: Version) -> bool:
    """Return whether the version has the very weights that its fine-tune began with.

    Every fine-tune of a pretrained model begins with that model's weights, and none has made them.
    """
    is_fine_tune = version.run.plan.origin and not version.run.is_blend
    return bool(is_fine_tune) and version.hash == version.run.versions.get(number=0).hash


@dataclass(frozen=True)
class Stops:
    site: Stop | None
    runs: dict[int, Stop]
    """Each run that is held back maps to its own stop, or else to its nearest ancestor's."""


def stops_in_force() -> Stops:
    """Return the stop on the site, and the stop that holds each run back.

    With no stop on any run, this function takes one query.
    """
    rows = list(Stop.objects.all())
    newest = runs = {stop.run_id: stop for stop in rows if stop.run_id}
    while newest:
        newest = {heir: runs[parent] for heir, parent in _heirs_of(newest) if heir not in runs}
        runs = runs | newest
    return Stops(next((stop for stop in rows if not stop.run_id), None), runs)


def _heirs_of(parents: Collection[int]) -> Iterable[tuple[int, int]]:
    """Return the id of each run that builds directly on one of `parents`, with that parent's."""
    first, *others = (
        Run.objects.filter(**{f"{link}__in": list(parents)}).values_list("pk", link)
        for link in _PARENTS
    )
    return first.union(*others)


def require_no_stop(run: Run) -> None:
    """Refuse a new use of a stopped run's weights.

    A stop on the whole site only holds devices back.
    """
    if stop := stops_in_force().runs.get(run.pk):
        raise RefusedError(Code.WRONG_STATE, stop.notice_for(run.pk))


def require_clean(version: Version) -> None:
    """Refuse to serve a checkpoint, or to build on it, if it is stopped or tainted."""
    require_no_stop(version.run)
    if taint := taint_of(version):
        raise RefusedError(Code.WRONG_STATE, taint)
