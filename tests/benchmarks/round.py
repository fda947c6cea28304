"""What the site adds to training: one agent, on small.toml, against a bare torch loop."""

import re
import statistics
from contextlib import closing
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from barnraise.data.recipes import read_recipe
from barnraise.protocol.plan import make_plan
from tests.benchmarks import plain, report
from tests.e2e.processes import Site


def gaps_in(log):
    """From the start of each upload to the end of the next lease's first step, in seconds."""
    events = re.findall(r"^(\S+ \S+) (Uploading|Took the first step)", log, re.MULTILINE)
    return [
        (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()
        for (earlier, first), (later, second) in pairwise(events)
        if first == "Uploading" != second
    ]


def measure_recipe(recipe, scratch):
    parsed = read_recipe(recipe)
    path = Path(parsed.data.files[0])
    plan = make_plan(parsed, path.stat().st_size)
    text, _ = plain.split_text(path, plan.held_out)

    # A machine's speed drifts, so half of the bare steps come before the run and half after.
    def time_half():
        return plain.train_alone(plan, text, plan.total_steps // 2, plan.learning_rate)[1]

    bare_seconds = time_half()
    with closing(Site(scratch)) as site:
        home = site.start().link("volunteer")
        site.agent(home).expect("Waiting")
        with site.client() as client:
            *_, run = client.watch(client.submit(recipe).id)
        assert run.state == "finished", run.status
        ((created, ended),) = site.rows("select created_at, ended_at from runs_run")
    run_seconds = (datetime.fromisoformat(ended) - datetime.fromisoformat(created)).total_seconds()
    gaps = gaps_in((home / "agent.log").read_text())

    bare_seconds += time_half()
    return {
        "rounds": run.version,
        "run_seconds": round(run_seconds, 1),
        "bare_seconds": round(bare_seconds, 1),
        "round_gap_ms": round(1000 * statistics.median(gaps)),
        "overhead_ratio": round(run_seconds / bare_seconds, 3),
    }


if __name__ == "__main__":
    report.main(lambda workloads, scratch: measure_recipe(workloads / "small.toml", scratch))
