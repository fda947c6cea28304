"""This module starts the paths of a model of paths, and deals its rows to them.

The rows are dealt at the start, and again as the paths learn.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from django.forms import model_to_dict

from barnraise.data.clustering import cluster, sample_of
from barnraise.data.routing import Router, longest_ngram, past_the_prefix, require_enough
from barnraise.data.shards import MUTED, read_shard
from barnraise.models.assembling import assemble
from barnraise.models.tensor_files import TensorFile
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.resources import RunState
from barnraise.training.modules import cut_into_levels
from barnraise.training.rerouting import reroute
from barnraise_web.infra import jobs
from barnraise_web.infra.blobs import scratch_folder
from barnraise_web.runs.models import Preparation, Routing, Run, Shard, Version
from barnraise_web.runs.paths import services
from barnraise_web.runs.paths.selectors import paths_of
from barnraise_web.runs.selectors.heals import origins_of
from barnraise_web.runs.selectors.versions import get_checkpoint
from barnraise_web.runs.services import creating, lifecycle
from barnraise_web.runs.services.locking import locked
from barnraise_web.runs.services.shards import store_shard

_OF_VERSION = ("hash", "weights_hash", "weights_size", "check_loss")


def start_mixture(
    preparation: Preparation, shards: Sequence[Shard], first: Version, facts: Mapping[str, Any]
) -> None:
    """Start a model of paths as `lifecycle.start` starts a run.

    Every path starts with it, from the same version 0.
    """
    mixture = preparation.run
    plan, levels, store = mixture.plan, paths_of(mixture), mixture.store
    if not (parts := services.add_paths(mixture.pk, levels)):
        return
    sample = sample_of([store.path(s.hash) for s in shards if not s.held_out], plan.seed)
    longest = longest_ngram(plan.architecture.outputs)
    deal = _deal(
        mixture, parts, shards, cluster(sample, len(parts), longest, levels.prefix, plan.seed)
    )
    with scratch_folder() as folder:
        weights = TensorFile(store.path(first.weights_hash))
        in_order = {name: weights[name] for name in facts["shapes"]}
        beginnings = list(map(store.take, cut_into_levels(in_order, levels, folder)))

    shared = {first.weights_hash, preparation.index_hash}
    shared |= {file["hash"] for file in facts["companion_files"]}
    shared |= {b.hash for b in (plan.blueprint.base, plan.origin and plan.origin.weights) if b}
    for path in parts:
        for blob in shared:
            path.store.adopt(store, blob)
    own = plan.for_a_path()
    recipe = creating.with_budget({k: v for k, v in facts["recipe"].items() if k != "paths"}, own)
    own_facts = {**facts, "recipe": recipe, "plan_data": own.model_dump(mode="json")}
    with locked(mixture.pk) as current:
        if current.state != RunState.PREPARING:
            return
        deal.routing.save()
        for level, weights_blob in enumerate(beginnings):
            for number in range(levels.modules_in(level)):
                mixture.modules.create(level=level, number=number, **dict(weights_blob))
        for path, dealt in zip(parts, deal.shards, strict=True):
            made = Preparation(run=path, **model_to_dict(preparation, exclude=["run"]))
            version = Version(run=path, number=0, **model_to_dict(first, _OF_VERSION))
            lifecycle.start(made, dealt, version, **own_facts)
        lifecycle.start(preparation, shards, first, **facts)


@jobs.handler("reroute", at_once=1)
def route_again(mixture_id: str) -> None:
    mixture = Run.objects.select_related("routing").get(pk=mixture_id)
    if not services.wants_rerouting(mixture):
        return
    store, plan, training = mixture.store, mixture.plan, list(mixture.training_shards)
    seed = (plan.seed + mixture.routing.reroutings + 1) % 2**32
    router, deal = Router.from_bytes(store.read(mixture.routing.router_hash)), None
    sample = sample_of([store.path(shard.hash) for shard in training], seed)
    weights = (
        TensorFile(p.store.path(get_checkpoint(p, None).weights_hash)) for p in mixture.parts
    )
    if better := reroute(router, sample, plan, assemble(plan.blueprint, store.path), weights):
        with suppress(RefusedError):  # It would starve a path.
            shards = [*training, *mixture.shards.filter(held_out=True)]
            deal = _deal(mixture, mixture.parts, shards, better)
    services.record_rerouting(mixture, deal)


def _deal(
    mixture: Run, parts: Sequence[Run], shards: Sequence[Shard], router: Router
) -> services.Deal:
    """Divide the shards' rows among the paths, as the router chooses.

    A path's held-out rows count only past the prefix that sent them there.
    """
    dealt: list[list[Shard]] = [[] for _ in parts]
    counted, count = [0] * len(parts), sum(not shard.held_out for shard in shards)
    for source in shards:
        rows = read_shard(mixture.store.path(source.hash))
        if source.held_out:
            origins = None
        elif mixture.head_id:
            origins = origins_of(mixture, source)
        else:  # Its shards have no rows in the database yet, and none has been withdrawn.
            origins = source.place + count * np.arange(len(rows))
        for path, places in zip(parts, router.divide(rows), strict=True):
            if not len(places):
                continue
            if origins is None:
                own = past_the_prefix(rows[places], router.prefix)
                counted[path.path] += int(np.count_nonzero(own < MUTED))
                shard = store_shard(path, own, None)
            else:
                shard = store_shard(path, rows[places], origins[places])
            shard.place, shard.held_out = source.place, source.held_out
            dealt[path.path].append(shard)
    training = [sum(shard.rows for shard in own if not shard.held_out) for own in dealt]
    require_enough(mixture.plan, training, counted)
    stored = mixture.store.put([router.to_bytes()])
    routing = Routing(
        mixture_id=mixture.pk,
        router_hash=stored.hash,
        router_size=stored.size,
        held_out_tokens=counted,
    )
    return services.Deal(routing, dealt)
