"""This module reads what a tree's page says."""

from dataclasses import dataclass
from functools import cached_property

from django.db.models import QuerySet

from barnraise.protocol.resources import RunState
from barnraise_web.inference.experts.models import Expert, Tree
from barnraise_web.inference.experts.selectors import Branches, Node, experts_for, problems_in
from barnraise_web.inference.experts.services import replaced_by
from barnraise_web.inference.serving.models import Service
from barnraise_web.inference.serving.selectors import (
    count_hosts,
    count_keepers,
    ready_cached_experts,
)
from barnraise_web.projects.models import Role
from barnraise_web.projects.selectors import Visitor, can_manage, projects_of, roles_of
from barnraise_web.runs.models import Question, Run
from barnraise_web.runs.selectors.lineage import taint_of

_MOST_PROPOSALS_SHOWN = 100


@dataclass(frozen=True)
class Drawn:
    node: Node
    expert: Expert | None
    hosts: int
    keepers: int
    is_on_the_way: bool
    may_remove: bool
    children: "list[Drawn]"


@dataclass(frozen=True)
class Waiting:
    """A waiting expert is one that gets no prompts."""

    expert: Expert
    under: str | None
    problem: str
    replaces: list[Expert]
    may_remove: bool


@dataclass
class TreeReport:
    tree: Tree
    visitor: Visitor
    question: Question | None

    @cached_property
    def branches(self) -> Branches:
        return Branches(self.tree, self.visitor)

    @cached_property
    def manager(self) -> bool:
        return can_manage(self.visitor, self.tree.run.project)

    @property
    def taint(self) -> str:
        return taint_of(self.tree.base)

    @cached_property
    def way(self) -> list[Node]:
        """Return the way through the tree to the node that answered the question."""
        asked = self.question and self.question.version_id
        return next((node.way for node in self.branches.nodes if node.version == asked), [])

    @cached_property
    def away(self) -> Node | None:
        """Return the expert that the question was meant for, if another stood in."""
        if not (self.question and self.way and hasattr(self.question, "served")):
            return None
        meant = self.branches.way_for(self.question.prompt)[-1]
        return None if meant is self.way[-1] else meant

    @property
    def begun_by(self) -> list[str]:
        """Return the names of the experts that wrote part of the answer before they went away."""
        if not (self.question and hasattr(self.question, "served")):
            return []
        names = {node.version: node.name for node in self.branches.nodes}
        parts = self.question.served.earlier.order_by("inherited")
        return [names[key] for key in parts.values_list("version", flat=True) if key in names]

    @property
    def root(self) -> Drawn:
        services = Service.objects.filter(run__in=[node.run for node in self.branches.nodes])
        hosts, keepers = count_hosts(services), count_keepers(services, ready_cached_experts())
        experts = {expert.pk: expert for expert in self._experts}

        def drawn(node: Node) -> Drawn:
            expert = experts.get(node.expert or 0)
            children = list(map(drawn, sorted(node.children, key=lambda n: n.name.lower())))
            removable = bool(expert and self._may_remove(expert))
            devices = hosts[node.run], keepers[node.run]
            return Drawn(node, expert, *devices, node in self.way, removable, children)

        return drawn(self.branches.nodes[0])

    @cached_property
    def waiting(self) -> list[Waiting]:
        in_use, problems = {node.expert for node in self.branches.nodes}, problems_in(self.tree)
        experts = [expert for expert in self._experts if expert.pk not in in_use]
        subjects = {expert.pk: expert.subject for expert in self._experts}

        def row_for(expert: Expert) -> Waiting:
            hidden = "Its run has become private." * (expert.state == Expert.State.ADMITTED)
            problem = expert.problem or problems.get(expert.pk, hidden)
            replaces = replaced_by(expert, self._experts)
            under = subjects.get(expert.parent_id or 0)
            return Waiting(expert, under, problem, replaces, self._may_remove(expert))

        return list(map(row_for, experts[:_MOST_PROPOSALS_SHOWN]))

    @property
    def is_changing(self) -> bool:
        evaluating = any(row.expert.state == Expert.State.EVALUATING for row in self.waiting)
        return evaluating or bool(self.question and not self.question.answered)

    @cached_property
    def _experts(self) -> list[Expert]:
        experts = experts_for(self.visitor, self.tree)
        return list(experts.select_related("version__run__project__owner"))

    @cached_property
    def _managed(self) -> set[int]:
        roles = roles_of(self.visitor, [expert.version.run.project for expert in self._experts])
        return {project for project, role in roles.items() if role != Role.HELPER}

    def _may_remove(self, expert: Expert) -> bool:
        return self.manager or expert.version.run.project_id in self._managed


def candidates_for(visitor: Visitor, tree: Tree) -> QuerySet[Run]:
    own = Run.objects.filter(project__in=projects_of(visitor.pk), state=RunState.FINISHED)
    return own.roots().with_rounds().filter(plan_data__origin__name=str(tree)).order_by("-pk")
