"""This module gives a run a tree's base to start from, and evaluates proposed experts."""

import json

from barnraise.data.clustering import sample_of
from barnraise.data.pretrained import Pretrained
from barnraise.data.routing import Router, longest_ngram
from barnraise.data.spelling import own_voice
from barnraise.data.tokenizing import load_tokenizer
from barnraise.models.folders import COMPANIONS
from barnraise.models.voices import token_ids_in
from barnraise.protocol.blueprint import Origin
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.trees import Fitness
from barnraise_web.inference.experts import services
from barnraise_web.inference.experts.models import Expert, Tree
from barnraise_web.inference.experts.profiles import profile_of_run, read_profile, stored_profile
from barnraise_web.inference.experts.selectors import admitted, is_shared_with
from barnraise_web.infra import jobs
from barnraise_web.jobs.measuring import loss_on
from barnraise_web.runs.models import Run
from barnraise_web.runs.selectors.lineage import require_clean
from barnraise_web.runs.services.locking import locked

_PROMPTS, _PROMPT_TOKENS = 500, 64


def base_for(run: Run, tree_id: int) -> Pretrained:
    """Return the tree's base as a pretrained model, and put its blobs into the run's store."""
    tree = Tree.objects.filter(pk=tree_id).first()
    if not (tree and is_shared_with(tree.run, run.project)):
        raise RefusedError(Code.BAD_RECIPE, f"model.pretrained: run {tree_id} has no tree here.")
    with locked(tree.pk) as source:  # So a base that is being deleted finds all its heirs.
        try:
            require_clean(tree.base)
        except RefusedError as refusal:
            raise RefusedError(Code.BAD_RECIPE, f"model.pretrained: {refusal.reason}") from None
        Run.objects.filter(pk=run.pk).update(pretrained_from=tree.base)
    files = {name: file.hash for name, file in source.companions.items() if name in COMPANIONS}
    for blob in (tree.base.weights_hash, *files.values()):
        run.store.adopt(source.store, blob)
    paths, before = {name: run.store.path(blob) for name, blob in files.items()}, source.plan.origin
    licence = before.licence if before else ""
    return Pretrained(
        origin=Origin(name=str(tree), commit="", licence=licence, weights=tree.base.weights),
        architecture=source.plan.architecture,
        # A base that has only ever read plain text has no way to end an answer.
        voice=source.preparation.voice
        if before
        else own_voice(load_tokenizer(paths["tokenizer.json"])),
        token_ids=token_ids_in(
            json.loads(source.store.read(source.companions["config.json"].hash))
        ),
        files=paths,
    )


def _give_up(expert_id: str) -> None:
    problem = "The site failed at evaluating it. Attach it again, or tell the operator."
    services.record_fitness(Expert.objects.get(pk=expert_id), b"", None, problem)


@jobs.handler("examine_expert", at_once=1, give_up=_give_up)
def examine(expert_id: str) -> None:
    expert = Expert.objects.get(pk=expert_id)
    if expert.state != Expert.State.EVALUATING:
        return
    tree, run = expert.tree, expert.version.run
    parent = expert.parent.version if expert.parent else tree.base
    profile, held_out = stored_profile(profile_of_run(run)), list(run.shards.filter(held_out=True))
    rivals = admitted(tree).exclude(pk__in=[old.pk for old in services.replaced_by(expert)])
    profiles = [tree.profile, *rivals.values_list("profile", flat=True), profile]
    router = Router.among(
        list(map(read_profile, profiles)), longest_ngram(run.plan.architecture.outputs)
    )
    fitness = Fitness(
        loss=loss_on(expert.version, run, held_out),
        parent_loss=loss_on(parent, run, held_out),
        found=_share_to_the_last(router, run),
        taken=_share_to_the_last(router, parent.run),
    )
    services.record_fitness(expert, profile, fitness, "")


def _share_to_the_last(router: Router, run: Run) -> float:
    first = run.shards.filter(held_out=True)[0]
    prompts = sample_of([run.store.path(first.hash)])[:_PROMPTS, :_PROMPT_TOKENS]
    return float((router.route(prompts) == router.choices - 1).mean())
