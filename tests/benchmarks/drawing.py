"""The plot in docs/benchmarks.md."""

from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from tests.benchmarks.trials import run_kept


def draw(default, sweep, methods, baselines, path):
    figure = Figure(figsize=(11, 4), layout="constrained")
    by_lease, by_traffic = figure.subplots(1, 2, sharey=True)
    total_steps = default.recipe_and_plan()[1].total_steps / len(default.scenario.speeds)
    swept = sorted(run_kept([default, *sweep]), key=lambda found: -found["rounds"])
    losses = [found["loss"] for found in swept]
    by_lease.plot([total_steps / found["rounds"] for found in swept], losses, "o-", label="default")
    by_lease.annotate("lofi ", (total_steps, losses[-1]), ha="right")
    by_traffic.plot([found["traffic_reduction"] for found in swept[:-1]], losses[:-1], "o-")
    for name, found in zip(methods, run_kept(list(methods.values())), strict=True):
        place = found["traffic_reduction"], found["loss"]
        by_traffic.plot(*place, "s", color="C1")
        by_traffic.annotate(name, place, (-6, 3), textcoords="offset points", ha="right")
    for panel, label in ((by_lease, "Steps in a lease"), (by_traffic, "Traffic reduction")):
        for (name, trial), dashes in zip(baselines.items(), ("--", ":", "-."), strict=True):
            panel.axhline(run_kept([trial])[0]["loss"], color="0.4", linestyle=dashes, label=name)
        panel.set(xscale="log", xlabel=label)
        panel.xaxis.set_major_formatter(ScalarFormatter())
        panel.grid(alpha=0.3)
    by_lease.set_ylabel("Held-out loss, nats a token")
    by_lease.legend()
    figure.savefig(path, dpi=90)
