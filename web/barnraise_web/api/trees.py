"""This module serves the routes for trees of experts."""

from dataclasses import replace

from django.http import HttpResponseBase
from django.urls import path
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from barnraise.protocol.trees import ExpertInfo, NewExpert, NewTree, TreeChange, TreeFiles, TreeInfo
from barnraise_web.accounts.models import User
from barnraise_web.api import access
from barnraise_web.api.bodies import BYTES, answer, body_as, described
from barnraise_web.exports.trees import folder_of_tree
from barnraise_web.inference.experts import services
from barnraise_web.inference.experts.models import Expert, Tree
from barnraise_web.inference.experts.selectors import (
    Branches,
    experts_for,
    get_tree,
    problems_in,
    subjects_for,
)
from barnraise_web.infra.downloads import Content, download
from barnraise_web.infra.links import absolute_url
from barnraise_web.infra.rates import Rate, client_address
from barnraise_web.runs.selectors.access import get_run
from barnraise_web.runs.selectors.versions import get_checkpoint

_LISTED = Rate("exports of large trees", 20_000, 3_600)
"""This limit counts experts, not requests, since the model card reads each expert's history."""


class RunTree(APIView):
    @described("get_tree", TreeInfo)
    def get(self, request: Request, run_id: int) -> Response:
        """Get the tree that has this run as its base, with its experts."""
        return answer(_tree_info(request, get_tree(request.user, run_id)))

    @described("publish_base", TreeInfo, body=NewTree)
    def post(self, request: Request, run_id: int) -> Response:
        """Make a checkpoint the base of a tree, to which others can attach experts."""
        user, new = access.person(request), body_as(NewTree, request)
        checkpoint = get_checkpoint(get_run(user, run_id), new.version)
        return answer(_tree_info(request, services.publish(user, checkpoint)))

    @described("serve_tree", TreeInfo, body=TreeChange)
    def patch(self, request: Request, run_id: int) -> Response:
        """Have idle devices serve the tree's base and its experts, or stop serving them."""
        user, served = access.person(request), body_as(TreeChange, request).served
        return answer(
            _tree_info(request, services.set_served(user, get_tree(user, run_id), served))
        )


class Experts(APIView):
    @described("attach_expert", ExpertInfo, body=NewExpert, status=201)
    def post(self, request: Request, run_id: int) -> Response:
        """Propose a run of yours as an expert.

        The site evaluates it, and the tree's project may then admit it.
        """
        user, new = access.person(request), body_as(NewExpert, request)
        return _answer_with(user, services.attach(user, get_tree(user, run_id), new), 201)


class ExpertDetail(APIView):
    @described("remove_expert", ExpertInfo)
    def delete(self, request: Request, run_id: int, expert_id: int) -> Response:
        """Remove an expert or a proposal, and get its last description in the answer.

        The expert's run is not deleted.
        """
        user = access.person(request)
        return _answer_with(user, services.remove(user, get_tree(user, run_id), expert_id))


class Admission(APIView):
    @described("admit_expert", ExpertInfo)
    def post(self, request: Request, run_id: int, expert_id: int) -> Response:
        """Admit a proposed expert to the tree.

        It replaces any expert of the same subject or run.
        """
        user = access.person(request)
        return _answer_with(user, services.admit(user, get_tree(user, run_id), expert_id))


class TreeModel(APIView):
    @described("get_tree_model", TreeFiles)
    def get(self, request: Request, run_id: int) -> Response:
        """List the files of the tree's base and of every expert that gets prompts."""
        branches = Branches(get_tree(request.user, run_id), request.user)
        _LISTED.spend(request.user.pk or client_address(request._request), len(branches.nodes) - 1)
        return answer(folder_of_tree(branches, absolute_url(request)))


class TreeRouter(APIView):
    @described("get_router", BYTES)
    def get(self, request: Request, run_id: int) -> HttpResponseBase:
        """Download the tree's router."""
        tree = get_tree(request.user, run_id)
        content = Content.of_bytes(Branches(tree, request.user).router.to_bytes())
        return download(request._request, replace(content, store=tree.run.store))


def _tree_info(request: Request, tree: Tree) -> TreeInfo:
    problems, subjects = problems_in(tree), subjects_for(request.user, tree)
    experts = experts_for(request.user, tree)
    return TreeInfo(
        name=str(tree),
        version=tree.base.number,
        served=tree.served,
        experts=[_expert_info(e, subjects, problems.get(e.pk, "")) for e in experts],
        url=absolute_url(request, tree.get_absolute_url()),
    )


def _answer_with(user: User, expert: Expert, status: int = 200) -> Response:
    return answer(_expert_info(expert, subjects_for(user, expert.tree)), status)


def _expert_info(expert: Expert, subjects: dict[int | None, str], problem: str = "") -> ExpertInfo:
    return ExpertInfo(
        id=expert.pk,
        subject=expert.subject,
        under=subjects.get(expert.parent_id),
        run=expert.version.run_id,
        version=expert.version.number,
        state=expert.state,
        fitness=expert.fitness,
        problem=expert.problem or problem,
    )


routes = [
    path("runs/<int:run_id>/tree/", RunTree.as_view()),
    path("runs/<int:run_id>/tree/experts/", Experts.as_view()),
    path("runs/<int:run_id>/tree/experts/<int:expert_id>/", ExpertDetail.as_view()),
    path("runs/<int:run_id>/tree/experts/<int:expert_id>/admit/", Admission.as_view()),
    path("runs/<int:run_id>/tree/model/", TreeModel.as_view()),
    path("runs/<int:run_id>/tree/router/", TreeRouter.as_view()),
]
