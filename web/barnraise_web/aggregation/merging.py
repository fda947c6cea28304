"""Merging a closed round into the next version."""

from functools import lru_cache

from barnraise.coordination.states import RoundState
from barnraise.data.shards import read_shard
from barnraise.models.building import build_model, hidden_matrices
from barnraise.models.weights import load_into
from barnraise.training.evaluating import check_sample, mean_loss
from barnraise.training.merging import merge
from barnraise_web.aggregation import storing
from barnraise_web.infra import jobs
from barnraise_web.runs.models import Round
from barnraise_web.runs.services.rounds import conclude

# Building initialises every weight, which no merge needs. Merges take turns, so they can share.
_spare_model = lru_cache(maxsize=1)(build_model)


# One at a time, because each run was admitted on the promise of the site's whole memory limit.
@jobs.handler("merge", at_once=1)
def merge_round(round_id: str) -> None:
    closed = Round.objects.select_related("run", "start").get(pk=round_id)
    if closed.state != RoundState.MERGING:
        return
    run = closed.run
    weights = storing.load_weights(run, closed.start)
    state = storing.load_merge_state(run, closed.start)
    model = _spare_model(run.plan.architecture)
    updates = ((run.store.read(u.hash), u.weight or 0.0) for u in closed.updates.all())
    patch = merge(weights, state, updates, hidden_matrices(model), run.plan.method)

    load_into(model, weights)
    held_out = read_shard(run.store.path(run.shards.filter(held_out=True)[0].hash))
    version = storing.store_version(run, weights, state, mean_loss(model, [check_sample(held_out)]))
    version.patch_hash, version.patch_size = run.store.put([patch]).hash, len(patch)
    conclude(closed, version)
