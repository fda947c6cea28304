"""This module reads a tree as one visitor sees it, and finds a prompt's way down it."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, lru_cache

from django.contrib.auth.models import AnonymousUser
from django.db.models import Q, QuerySet

from barnraise.data.routing import MOST_TOKENS_READ, Router, longest_ngram
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.trees import BASE_NAME
from barnraise_web.inference.experts.models import Expert, Tree
from barnraise_web.inference.experts.profiles import read_profile
from barnraise_web.inference.serving import texts
from barnraise_web.projects.models import Project
from barnraise_web.projects.selectors import Visitor, can_manage, projects_of
from barnraise_web.runs.models import Run, Version
from barnraise_web.runs.selectors.access import visible_runs
from barnraise_web.runs.selectors.lineage import stops_in_force, taints_beyond_their_bases

_MOST_CHARACTERS_READ = 16 * MOST_TOKENS_READ


def visible_trees(visitor: Visitor) -> QuerySet[Tree]:
    trees = Tree.objects.filter(run__in=visible_runs(visitor).values("pk")).defer("profile")
    return trees.select_related("run__project__owner", "base").order_by("-created_at")


def get_tree(visitor: Visitor, run_id: int) -> Tree:
    if tree := visible_trees(visitor).filter(run__pk=run_id).first():
        return tree
    raise RefusedError(Code.NOT_FOUND, f"There is no tree of experts on run {run_id}.")


def is_shared_with(run: Run, project: Project) -> bool:
    """Return whether the project may build on the run, whichever of its people asks."""
    return run.project_id == project.pk or visible_runs(AnonymousUser()).filter(pk=run.pk).exists()


def admitted(tree: Tree) -> QuerySet[Expert]:
    return tree.experts.filter(state=Expert.State.ADMITTED).defer("profile")


def experts_for(visitor: Visitor, tree: Tree) -> QuerySet[Expert]:
    """Return the experts that the visitor may see, with the proposals that concern the visitor.

    Those who manage the tree's project see every expert that it has admitted.
    """
    is_admitted = Q(state=Expert.State.ADMITTED)
    is_visible = Q(version__run__in=visible_runs(visitor).values("pk"))
    if can_manage(visitor, tree.run.project):
        experts = tree.experts.filter(is_admitted | is_visible)
    else:
        is_own = Q(version__run__project__in=projects_of(visitor.pk))
        experts = tree.experts.filter(is_visible, is_admitted | is_own)
    return experts.defer("profile").select_related("version")


def subjects_for(visitor: Visitor, tree: Tree) -> dict[int | None, str]:
    """Return each expert's subject by the expert's id, for naming parents.

    An expert that is hidden from the visitor is left out.
    """
    return dict(experts_for(visitor, tree).values_list("pk", "subject"))


def in_view(visitor: Visitor, tree: Tree) -> QuerySet[Expert]:
    """Return the admitted experts whose runs the visitor can see."""
    return admitted(tree).filter(version__run__in=visible_runs(visitor).values("pk"))


def problems_in(tree: Tree) -> dict[int, str]:
    """Return the stop or taint that keeps an expert from getting prompts, by the expert's id.

    A stop or taint of the base is left out, because it applies to the whole tree.
    """
    versions = Version.objects.filter(pk__in=tree.experts.values("version"))
    taints, stops, problems = taints_beyond_their_bases(versions), stops_in_force().runs, {}
    for key, version, run in tree.experts.values_list("pk", "version", "version__run"):
        if (stop := stops.get(run)) and stop != stops.get(tree.pk):
            problems[key] = stop.notice_for(run)
        elif version in taints:
            problems[key] = taints[version]
    return problems


@dataclass(eq=False)
class Node:
    """A node is a tree's base, or an expert that gets prompts."""

    expert: int | None
    name: str
    run: int
    version: int
    """This field holds the primary key of the version's row, not the version's number."""
    parent: "Node | None" = None
    children: "list[Node]" = field(default_factory=list)

    @property
    def way(self) -> "list[Node]":
        """Return the nodes from the base down to this one."""
        way = [self]
        while parent := way[0].parent:
            way.insert(0, parent)
        return way


class Branches:
    """Branches are the part of a tree that can answer one visitor's prompts.

    Experts that are tainted, stopped or hidden are left out, and their children move up.
    """

    def __init__(self, tree: Tree, visitor: Visitor) -> None:
        self.tree, experts = tree, admitted(tree)
        shown = in_view(visitor, tree).exclude(pk__in=problems_in(tree))
        rows = shown.values_list("pk", "subject", "version__run", "version")
        self.nodes = [Node(None, BASE_NAME, tree.run_id, tree.base_id), *(Node(*r) for r in rows)]
        by_key, parents = (
            {n.expert: n for n in self.nodes},
            dict(experts.values_list("pk", "parent")),
        )
        for node in self.nodes[1:]:
            above = parents.get(node.expert or 0)
            while above not in by_key:
                above = parents.get(above or 0)
            node.parent = by_key[above]
            node.parent.children.append(node)

    @cached_property
    def router(self) -> Router:
        keys = tuple(node.expert or 0 for node in self.nodes[1:])
        return _router(self.tree.pk, self.tree.created_at, keys)

    def way_for(self, prompt: str) -> list[Node]:
        """Return the nodes from the base down to the one that matches the prompt best.

        At each fork, the way takes the branch that holds the best match.
        """
        tokens = texts.tokens_of(self.tree.run, prompt[:_MOST_CHARACTERS_READ])
        return self.nodes[self.router.route_prompt(tokens)].way


@lru_cache(maxsize=2)
def _router(tree_id: int, published_at: datetime, experts: tuple[int, ...]) -> Router:
    """Return the router that chooses among the tree's base and these experts.

    It can be cached, because no profile ever changes. An expert that has just been deleted gets the
    base's profile, and so never wins.
    """
    tree = Tree.objects.select_related("run").get(pk=tree_id)
    stored = dict(admitted(tree).values_list("pk", "profile"))
    profiles = [tree.profile, *(stored.get(key, tree.profile) for key in experts)]
    longest = longest_ngram(tree.run.plan.architecture.outputs)
    return Router.among(list(map(read_profile, profiles)), longest)
