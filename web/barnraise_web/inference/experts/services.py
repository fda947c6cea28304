"""This module publishes a tree's base, and attaches, admits and removes its experts.

Each change is made under the lock of the base's run.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from django.conf import settings
from django.utils import timezone

from barnraise.data.routing import as_a_base
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.limits import MAX_EXPERTS
from barnraise.protocol.messages import appearance
from barnraise.protocol.resources import RunState
from barnraise.protocol.trees import BASE_NAME, Fitness, NewExpert
from barnraise_web.accounts.models import User
from barnraise_web.inference.experts.models import Expert, Tree
from barnraise_web.inference.experts.profiles import profile_of_run, stored_profile
from barnraise_web.inference.experts.selectors import admitted, in_view, is_shared_with
from barnraise_web.inference.serving import offering
from barnraise_web.inference.serving.models import Service
from barnraise_web.infra import jobs
from barnraise_web.projects.oversight import log
from barnraise_web.projects.selectors import can_manage, require_manager, require_may_add
from barnraise_web.runs.models import Run, Version
from barnraise_web.runs.selectors.access import get_run
from barnraise_web.runs.selectors.lineage import require_clean
from barnraise_web.runs.services.locking import announce, locked

MAX_PROPOSALS = 20
"""One project may have this many proposals waiting in one tree at a time."""
MAX_DEPTH = 8


def why_no_base(run: Run) -> str | None:
    if run.plan.blueprint.classifies:
        return "Only a language model can have experts."
    if run.plan.blueprint.base:
        return (
            "A base must be a whole model, and this run keeps only what it trains. Use one that "
            "trains every weight. Its version 0 is the pretrained model itself."
        )
    return None


def require_may_publish(user: User, checkpoint: Version) -> None:
    require_may_add(user, checkpoint.run.project)
    if reason := why_no_base(checkpoint.run):
        raise RefusedError(Code.INVALID, reason)
    require_clean(checkpoint)


def publish(user: User, checkpoint: Version) -> Tree:
    """Make the checkpoint the base of its run's tree, and return the tree.

    Until the tree has admitted an expert, another checkpoint can take the base's place.
    """
    require_may_publish(user, checkpoint)
    profile = stored_profile(as_a_base(profile_of_run(run := checkpoint.run)))
    with locked(run.pk):
        if (tree := Tree.objects.filter(run=run).first()) and tree.base_id == checkpoint.pk:
            return tree
        if tree and admitted(tree).exists():
            raise RefusedError(
                Code.WRONG_STATE,
                f"The run's tree has experts that build on {tree.base}. Remove them, or fork "
                "the run and publish the fork.",
            )
        Expert.objects.filter(tree=run.pk).delete()  # Proposals, which no longer fit.
        fields = {"base": checkpoint, "profile": profile, "created_at": timezone.now()}
        tree, _ = Tree.objects.update_or_create(run=run, defaults=fields)
        log(user, f"Published {checkpoint} as a base for experts.", run.project, run.pk)
        _keep_served(user, tree, [checkpoint.run_id])
        return tree


def attach(user: User, tree: Tree, new: NewExpert) -> Expert:
    """Propose a run as an expert of the tree, in place of any earlier proposal of that run."""
    require_may_add(user, (run := get_run(user, new.run)).project)
    _require_fit(tree, run)
    with _locked(tree) as tree:
        parent = in_view(user, tree).filter(subject__iexact=new.under or "").first()
        if new.under and not parent and new.under.lower() != BASE_NAME:
            raise RefusedError(Code.NOT_FOUND, f"The tree has no expert on {new.under}.")
        if new.subject.lower() == BASE_NAME:
            raise RefusedError(
                Code.INVALID, f"The tree's root is called {BASE_NAME}. Name a subject."
            )
        proposals = tree.experts.exclude(state=Expert.State.ADMITTED)
        proposals.filter(version__run=run).delete()
        if proposals.filter(version__run__project=run.project).count() >= MAX_PROPOSALS:
            reason = f"Your project has {MAX_PROPOSALS} proposals waiting. Withdraw one, or wait."
            raise RefusedError(Code.TOO_LARGE, reason)
        expert = Expert(tree=tree, version=run.newest, parent=parent, subject=new.subject)
        _require_a_place(expert)
        expert.save()
        jobs.enqueue("examine_expert", expert.pk)
        return expert


def record_fitness(expert: Expert, profile: bytes, fitness: Fitness | None, problem: str) -> None:
    with _locked(expert.tree):
        Expert.objects.filter(pk=expert.pk, state=Expert.State.EVALUATING).update(
            state=Expert.State.PROPOSED,
            profile=profile,
            fitness_data=fitness and fitness.model_dump(),
            problem=problem,
        )


def admit(user: User, tree: Tree, expert_id: int) -> Expert:
    """Admit a proposed expert to the tree.

    It replaces any expert of its subject or of its run, and takes over their children.
    """
    require_may_add(user, tree.run.project)
    with _locked(tree) as tree:
        if (expert := _get(tree, expert_id)).state == Expert.State.ADMITTED:
            return expert
        if not expert.fitness:
            reason = expert.problem or "The site is still evaluating it. Try again in a moment."
            raise RefusedError(Code.WRONG_STATE, reason)
        require_clean(expert.version)
        _require_a_place(expert)
        for old in (replaced := replaced_by(expert)):
            old.children.update(parent=expert)
            old.delete()
        expert.state = Expert.State.ADMITTED
        expert.save(update_fields=["state"])
        words = f"Admitted run {expert.version.run_id} as the expert on {expert}."
        log(user, words, tree.run.project, tree.pk)
        _keep_served(user, tree, [each.version.run_id for each in (*replaced, expert)])
        return expert


def remove(user: User, tree: Tree, expert_id: int) -> Expert:
    """Remove an expert or a proposal from the tree.

    The user must manage the tree's project or the expert's own. The expert's children move up, and
    its run stays.
    """
    with _locked(tree) as tree:
        _unhook(user, expert := removable(user, tree, expert_id))
        if expert.state == Expert.State.ADMITTED:
            _keep_served(user, tree, [expert.version.run_id])
        return expert


def removable(user: User, tree: Tree, expert_id: int) -> Expert:
    expert = _get(tree, expert_id)
    if not can_manage(user, expert.version.run.project):
        require_manager(user, tree.run.project)
    return expert


def take_out(run: Run) -> None:
    """Take a run that is being deleted out of every tree.

    If the run is itself a base, its tree stops serving its experts.
    """
    for service in Service.objects.filter(expert_of=run, for_tree=True):
        offering.discontinue(None, service.run_id)
    for expert in Expert.objects.filter(version__run=run, state=Expert.State.ADMITTED):
        _unhook(None, expert)


def set_served(user: User, tree: Tree, served: bool) -> Tree:
    require_may_add(user, tree.run.project)
    with _locked(tree) as tree:
        if served:
            offering.require_peers()
            require_clean(tree.base)
        tree.served = served
        tree.save(update_fields=["served"])
        _keep_served(user, tree, [tree.pk, *admitted(tree).values_list("version__run", flat=True)])
        return tree


def replaced_by(expert: Expert, among: Iterable[Expert] | None = None) -> list[Expert]:
    """Return the admitted experts that have the same subject, or come from the same run."""
    if among is None:
        among = admitted(expert.tree).select_related("version")
    subject, run = appearance(expert.subject).casefold(), expert.version.run_id
    return [
        old
        for old in among
        if old.state == Expert.State.ADMITTED
        and old != expert
        and (old.version.run_id == run or appearance(old.subject).casefold() == subject)
    ]


@contextmanager
def _locked(tree: Tree) -> Iterator[Tree]:
    with locked(tree.pk) as run:
        yield Tree.objects.defer("profile").get(pk=tree.pk)
        announce(run)


def _unhook(user: User | None, expert: Expert) -> None:
    expert.children.update(parent=expert.parent_id)
    Expert.objects.filter(pk=expert.pk).delete()
    if expert.state == Expert.State.ADMITTED:
        log(user, f"Removed the expert on {expert}.", expert.tree.run.project, expert.tree_id)


def _get(tree: Tree, expert_id: int) -> Expert:
    if expert := tree.experts.filter(pk=expert_id).first():
        return expert
    raise RefusedError(Code.NOT_FOUND, f"The tree has no expert {expert_id}.")


def _require_fit(tree: Tree, run: Run) -> None:
    origin = run.plan.origin if run.plan_data else None
    if run.state != RunState.FINISHED:
        reason = f"Run {run.pk} has ended unfinished." if run.ended_at else "Let it finish first."
        raise RefusedError(Code.WRONG_STATE, f"Only a finished run can be an expert. {reason}")
    if run.is_mixture or run.mixture_id or run.is_blend:
        raise RefusedError(Code.INVALID, "An expert is one run, with no paths and no merging.")
    if not (origin and origin.name == str(tree) and origin.weights == tree.base.weights):
        raise RefusedError(
            Code.INVALID,
            f"Run {run.pk} did not start from the base that this tree has now. Train it with "
            f'model.pretrained = "{tree}".',
        )
    if not is_shared_with(run, tree.run.project):
        raise RefusedError(Code.FORBIDDEN, "A private run can join only its own project's trees.")
    require_clean(run.newest)


def _require_a_place(expert: Expert) -> None:
    parents = dict(admitted(expert.tree).values_list("pk", "parent"))
    above, key = [], expert.parent_id
    while key:
        above.append(key)
        key = parents[key]
    if set(above) & (replaced := {old.pk for old in replaced_by(expert)}):
        raise RefusedError(Code.INVALID, "An expert cannot go under one that it would replace.")
    below, depth = replaced, len(above) + 1
    while below := {key for key, parent in parents.items() if parent in below}:
        depth += 1
    if depth > MAX_DEPTH or len(parents) - len(replaced) >= MAX_EXPERTS:
        reason = f"A tree can have {MAX_EXPERTS:,} experts, on up to {MAX_DEPTH} levels."
        raise RefusedError(Code.TOO_LARGE, reason)


def _keep_served(user: User, tree: Tree, run_ids: list[int]) -> None:
    """Start or stop serving these runs, to match what the tree now wants served.

    What a run's own project has chosen to serve is left as it is.
    """
    experts = admitted(tree).filter(version__run__in=run_ids).select_related("version__run")
    versions = {tree.pk: tree.base} | {e.version.run_id: e.version for e in experts}
    services = Service.objects.in_bulk(run_ids)
    for run_id in dict.fromkeys(run_ids):
        wanted, service = versions.get(run_id) if tree.served else None, services.get(run_id)
        if not service or service.for_tree:
            if not wanted:
                offering.discontinue(user, run_id)
            elif settings.PEERS and not (service and service.version_id == wanted.pk):
                offering.provide(user, wanted, for_tree=True)
        if run_id != tree.pk:
            offering.enrol(run_id, tree.pk if wanted else None)
