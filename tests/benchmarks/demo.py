"""The quality of a real run: `barnraise demo` with four agents, against one device alone.

It runs small.toml on its own text, and then on each other text in the same folder.
"""

import hashlib
import re
from pathlib import Path

from barnraise.data.recipes import read_recipe
from barnraise.protocol.plan import make_plan
from tests.benchmarks import plain, report
from tests.e2e.processes import barnraise

AGENTS = 4
RATE_FACTORS = (0.5, 1, 2)


def alone_loss(plan, training, held_out, agents):
    """One device that takes as many steps as each agent does, at the best of three rates."""
    steps = plan.total_steps // agents
    rates = [factor * plan.learning_rate for factor in RATE_FACTORS]
    models = ([*plain.train_alone(plan, training, steps, rate)][-1] for rate in rates)
    return min(plain.windowed_loss(m, list(held_out.encode()), plan.context) for m in models)


def measure_recipe(path, scratch, agents=AGENTS, keep=report.kept):
    recipe = read_recipe(path)
    text = Path(recipe.data.files[0])
    plan = make_plan(recipe, text.stat().st_size)
    training, held_out = plain.split_text(text, plan.held_out)
    barnraise("demo", path, "--agents", agents, "--no-browser", "--exit", "--out", scratch / "out")
    name = hashlib.sha256(f"{plan}{agents}{training}".encode()).hexdigest()[:16]
    return (
        plain.exported_loss(scratch / "out", held_out, plan.context),
        keep(f"alone-{name}", lambda: alone_loss(plan, training, held_out, agents)),
    )


def measure(workloads, scratch):
    small = workloads / "small.toml"
    own = Path(read_recipe(small).data.files[0])
    figures = {}
    for text in [own, *sorted(set(own.parent.glob("*.txt")) - {own})]:
        recipe = scratch / "recipe.toml"
        files = f"files = ['{text}']"
        recipe.write_text(re.sub(r"^files = .*$", files, small.read_text(), flags=re.MULTILINE))
        loss, alone = measure_recipe(recipe, scratch)
        figures |= {f"loss_{text.stem}": round(loss, 3), f"alone_{text.stem}": round(alone, 3)}
    return figures


if __name__ == "__main__":
    report.main(measure)
