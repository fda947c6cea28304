"""What a real agent costs its machine, how well it keeps its limits, and the leaderboard."""

import time
from functools import partial

import psutil

from barnraise.data.recipes import read_recipe
from tests.benchmarks import leaderboard, report
from tests.e2e.processes import barnraise, has_ended, wait_for
from tests.e2e.volunteering import Rig
from tests.samples import as_toml

IDLE_SECONDS, SHARE_SECONDS = 30, 15
PERCENTS, MEGABITS = (10, 25), 2


def submit(rig, recipe, method, **training):
    """With no audits, and more tokens than will be used."""
    table = read_recipe(recipe).model_dump(exclude_none=True)
    table["training"] |= {"tokens": 3 * 10**7, **training}
    table |= {"method": {"overlap": False, **method}, "trust": {"access": "open", "audits": False}}
    (path := rig.site.folder / "recipe.toml").write_text(as_toml(table))
    run = next(r for r in rig.client.watch(rig.client.submit(path).id) if r.state != "preparing")
    assert run.state == "running", run.status
    return run


def family(rig):
    agent = psutil.Process(rig.agent.popen.pid)
    return [agent, *agent.children(recursive=True)]


def megabytes(rig):
    return sum(process.memory_info().rss for process in family(rig)) / 1e6


def cores(rig, seconds):
    """With the commands that the agent starts."""

    def used():
        return sum(sum(process.cpu_times()[:4]) for process in family(rig))

    before, started = used(), time.monotonic()
    time.sleep(seconds)
    return (used() - before) / (time.monotonic() - started)


def idling(rig):
    # The rig's usual `--threads` would take the place of `cpu_percent`.
    rig.ensure_running("--device", "cpu").says("no run needs help")
    wait_for(lambda: not rig.trainer, "the training process to end")
    return {"idle_cpu": round(cores(rig, IDLE_SECONDS), 4), "idle_mb": round(megabytes(rig))}


def seconds_to_yield(rig):
    """From the start of the command. The steps that were done must reach the site."""
    lease = rig.freeze_in_a_lease()
    rig.thaw()
    trainer, started = rig.trainer, time.monotonic()
    barnraise("pause", home=rig.home)
    wait_for(lambda: has_ended(trainer), "the training process to end", every=0.005)
    seconds = time.monotonic() - started
    assert rig.is_credited(lease)
    return round(seconds, 2)


def shares(rig, recipe):
    run, errors = submit(rig, recipe, {"lease_steps": 20_000}), {}
    wait_for(lambda: "Took the first step" in rig.log, "a lease")
    for percent in PERCENTS:
        rig.set(cpu_percent=percent)
        time.sleep(1)
        allowed = percent / 100 * len(psutil.Process().cpu_affinity())
        errors[f"cpu_error_{percent}"] = round(cores(rig, SHARE_SECONDS) / allowed - 1, 3)
    rig.set(cpu_percent=50)
    errors["yield_short_steps"] = seconds_to_yield(rig)
    errors["paused_mb"] = round(megabytes(rig))
    rig.client.cancel(run.id)
    return errors


def long_steps(rig, recipe):
    run = submit(rig, recipe, {"lease_steps": 20_000}, batch=256, seed=1)
    rig.set(paused=False)
    seconds = seconds_to_yield(rig)
    rig.client.cancel(run.id)
    return {"yield_long_steps": seconds}


def bandwidth(rig, recipe):
    """Between a fifth and four fifths of a checkpoint, and of an update of its size."""
    run = submit(rig, recipe, {"lease_steps": 2, "codec": "dense"}, tokens=10**5, seed=2)
    before, errors = dict(rig.relay.bytes), {}
    rig.set(paused=False, download_mbit=MEGABITS, upload_mbit=MEGABITS)
    size = 4 * run.plan.blueprint.trained
    for way in ("down", "up"):
        marks = []
        for goal in (before[way] + 0.2 * size, before[way] + 0.8 * size):
            wait_for(lambda way=way, goal=goal: rig.relay.bytes[way] >= goal, way, every=0.005)
            marks.append((rig.relay.bytes[way], time.monotonic()))
        (first, began), (last, ended) = marks
        errors[f"{way}_error"] = round((last - first) / (ended - began) / 125_000 / MEGABITS - 1, 3)
    rig.client.cancel(run.id)
    return errors


def limits(workloads, scratch):
    recipe = workloads / "medium.toml"
    with Rig(scratch) as rig:
        figures = idling(rig) | shares(rig, recipe) | long_steps(rig, recipe)
        figures |= bandwidth(rig, recipe)
    return figures | {
        "idle_mb": max(figures["idle_mb"], figures["paused_mb"]),
        "limit_error": max(abs(value) for name, value in figures.items() if "error" in name),
        "yield_seconds": max(figures["yield_short_steps"], figures["yield_long_steps"]),
    }


def growth(workloads, scratch):
    sizes = []
    with Rig(scratch) as rig:
        submit(rig.ensure_running(), workloads / "small.toml", {"lease_steps": 2})
        for leases in (100, 2_000):
            wait_for(lambda leases=leases: rig.count() >= leases, "leases", 7_200, every=0.5)
            sizes.append(megabytes(rig))
    return {"lease_100_mb": round(sizes[0]), "memory_growth": round(sizes[1] / sizes[0] - 1, 4)}


def measure(workloads, scratch):
    figures = {}
    for name, part in (("limits", limits), ("growth", growth), ("board", leaderboard.measure)):
        (scratch / name).mkdir()
        figures |= report.kept_for_this_code(
            f"agent-{name}", partial(part, workloads, scratch / name)
        )
    return figures


if __name__ == "__main__":
    report.main(measure)
