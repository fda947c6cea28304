"""What the site adds to training: one agent, on small.toml, against a bare torch loop."""

import re
import statistics
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime
from itertools import islice, pairwise
from pathlib import Path

import psutil

from barnraise.data.recipes import read_recipe
from barnraise.protocol.planning import DataFacts, make_plan
from tests.benchmarks import plain, report
from tests.e2e.processes import Site
from tests.samples import as_toml


def gaps_in(log):
    """From the start of each upload to the end of the next lease's first step, in seconds."""
    events = re.findall(r"^(\S+ \S+) (Uploading|Took the first step)", log, re.MULTILINE)
    return [
        (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()
        for (earlier, first), (later, second) in pairwise(events)
        if first == "Uploading" != second
    ]


@contextmanager
def frozen(site, agent):
    """The agent's training process comes and goes, so it is looked for each time."""
    server, supervisor = (psutil.Process(each.popen.pid) for each in (site.server, agent))
    with ExitStack() as thawing:
        for process in (server, supervisor, *supervisor.children()):
            with suppress(psutil.NoSuchProcess):
                process.suspend()
                thawing.callback(process.resume)
        yield


def take_turns(site, agent, log, bare_steps):
    """Once in each lease, freeze the site and the agent, and take as many bare steps.

    A shared machine's speed drifts by more than the overhead that is being measured, so the two
    sides must be timed in the same seconds. Returns the bare seconds, and how many were frozen.
    """
    turns = taken = frozen_seconds = 0
    while True:
        if (started := log.read_text().count("Took the first step")) == turns:
            if site.rows("select 1 from runs_run where ended_at"):
                break
            time.sleep(0.05)
            continue
        turns = started
        ((due,),) = site.rows(
            "select sum(json_array_length(terms_data, '$.rates')) from runs_lease"
        )
        start = time.perf_counter()
        with frozen(site, agent):
            taken += len(list(islice(bare_steps, due - taken)))
        frozen_seconds += time.perf_counter() - start
    start = time.perf_counter()
    list(bare_steps)
    return frozen_seconds + time.perf_counter() - start, frozen_seconds


def without_audits(recipe, scratch):
    """A bare loop checks nothing, and a lone agent's audits would fall to the site."""
    table = read_recipe(recipe).model_dump(exclude_none=True) | {
        "trust": {"access": "open", "audits": False}
    }
    (scratch / "unaudited.toml").write_text(as_toml(table))
    return scratch / "unaudited.toml"


def measure_recipe(recipe, scratch):
    parsed = read_recipe(recipe)
    path = Path(parsed.data.files[0].path)
    plan = make_plan(parsed, DataFacts(path.stat().st_size))
    text, _ = plain.split_text(path, plan.held_out)
    bare_steps = plain.train_alone(plan, text, plan.total_steps, plan.learning_rate)
    next(bare_steps)

    with closing(Site(scratch)) as site:
        home = site.start().link("volunteer")
        agent = site.agent(home)
        agent.expect("Waiting")
        with site.client() as client:
            number = client.submit(without_audits(recipe, scratch)).id
            bare_seconds, frozen_seconds = take_turns(site, agent, home / "agent.log", bare_steps)
            run = client.run(number)
        assert run.state == "finished", run.status
        created, ended = map(
            datetime.fromisoformat, *site.rows("select created_at, ended_at from runs_run")
        )
    run_seconds = (ended - created).total_seconds() - frozen_seconds
    gaps = gaps_in((home / "agent.log").read_text())
    return {
        "rounds": run.version,
        "run_seconds": round(run_seconds, 1),
        "bare_seconds": round(bare_seconds, 1),
        "round_gap_ms": round(1000 * statistics.median(gaps)),
        "overhead_ratio": round(run_seconds / bare_seconds, 3),
    }


if __name__ == "__main__":
    report.main(lambda workloads, scratch: measure_recipe(workloads / "small.toml", scratch))
