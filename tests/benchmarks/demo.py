"""A real run, `barnraise demo` with four agents, against its simulation."""

from pathlib import Path

from barnraise.data.recipes import read_recipe
from tests.benchmarks import plain, report
from tests.benchmarks.trials import Trial, run_kept
from tests.e2e.processes import barnraise

AGENTS = 4


def real_loss(recipe, scratch):
    """Of the exported model, by plain `transformers`."""
    _, plan = Trial(recipe).recipe_and_plan()
    _, held_out = plain.split_text(Path(read_recipe(recipe).data.files[0].path), plan.held_out)
    out = scratch / "out"
    barnraise("demo", recipe, "--agents", AGENTS, "--no-browser", "--exit", "--out", out)
    return plain.exported_loss(out, held_out, plan.context)


def measure(workloads, scratch):
    recipe = workloads / "small.toml"
    real, simulated = real_loss(recipe, scratch), run_kept([Trial(recipe)])[0]["loss"]
    return {
        "loss_real": round(real, 3),
        "loss_simulated": round(simulated, 3),
        "real_vs_simulated": round(real / simulated - 1, 4),
    }


if __name__ == "__main__":
    report.main(measure)
