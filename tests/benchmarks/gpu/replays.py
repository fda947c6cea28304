"""How far honest replays are apart across arithmetic, and how far cheats are from them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from barnraise.agent import orders
from barnraise.coordination.schedule import Shard, data_ranges
from barnraise.coordination.traces import first_step_distance, trace_distance
from barnraise.coordination.verdicts import limit_for, tolerance_from
from barnraise.data.shards import read_ranges, row_order, write_shard
from barnraise.training.replaying import distance_between
from tests.benchmarks.gpu import models
from tests.benchmarks.gpu.rig import Agent, Run

_PLANTED_EVERY, _PLANTED_TOKENS = 8, 12


def cheats(run, lease):
    """The leases that they do in place of the one that they were given."""
    rows = read_ranges(lease.data, run.bench.folder.joinpath)
    rows[::_PLANTED_EVERY, :_PLANTED_TOKENS] = np.arange(_PLANTED_TOKENS) + 100
    in_order = rows[np.argsort(row_order(len(rows), 0))]
    planted = Shard(run.bench.store(lambda path: write_shard(path, in_order)), len(rows))
    others = [part.model_copy(update={"seed": part.seed + 1_000}) for part in lease.data]
    return {
        "wrong_data": lease.model_copy(update={"data": others}),
        "half_the_steps": lease.as_done(lease.steps // 2),
        "backdoor": lease.model_copy(update={"data": data_ranges([planted], 0, 0, len(rows))}),
    }


def trained_start(run, card, steps):
    """Version 0 is the same everywhere, and says little of the rest of a run."""
    card.move_on(run, "checkpoint", run.weights)
    for after in range(0, steps, steps // 4):
        card.move_on(run, "patch", card.do_lease(run.lease(steps // 4, after))[0])
    return run.bench.store(lambda path: card.do(orders.SaveSnapshot(path=path)))


def measure(bench):
    run = Run(bench, models.TINY if bench.is_twin else models.THIRTY_MILLION_IN_WORDS)
    before, lengths = (8, [4]) if bench.is_twin else (400, [20, 100])
    leases = [run.lease(steps, before) for steps in lengths]
    with Agent(bench) as card, Agent(bench, "cpu") as processor, ThreadPoolExecutor(1) as pool:
        processor.move_on(run, "checkpoint", trained_start(run, card, before))
        referees = [pool.submit(processor.replay, run, lease, "exact") for lease in leases]
        kinds = {"float32": "exact", "bfloat16": "own", "roughest": "rough"}
        honest = [{n: card.replay(run, lease, a) for n, a in kinds.items()} for lease in leases]
        false = [
            {name: card.replay(run, other, "own") for name, other in cheats(run, lease).items()}
            for lease in leases
        ]
        card.tune(leases[0], compiling=not bench.is_twin)
        for lease, updates in zip(leases, honest, strict=True):
            updates["tuned"] = card.replay(run, lease, "own")
        referees = [referee.result() for referee in referees]

    figures, honest_shares, false_shares = {}, [], []
    for steps, referee, sound, forged in zip(lengths, referees, honest, false, strict=True):
        spread = distance_between(sound["roughest"], sound["float32"], run.shapes).whole
        limit = limit_for(tolerance_from([spread]), spread)
        for updates, shares in ((sound, honest_shares), (forged, false_shares)):
            for name, update in updates.items():
                distance = distance_between(update, referee, run.shapes).whole
                figures[f"{name}_to_cpu_{steps}"] = round(distance, 3)
                shares.append(distance / limit)
        figures[f"limit_{steps}"] = round(limit, 3)
        true, *traces = (p.with_suffix(".trace").read_bytes() for p in (referee, *sound.values()))
        for name, between in (("first_step", first_step_distance), ("trace", trace_distance)):
            figures[f"worst_{name}_{steps}"] = round(max(between(t, true) for t in traces), 3)
    return figures | {
        "honest_over_limit": round(max(honest_shares), 2),
        "cheat_over_limit": round(min(false_shares), 2),
    }
