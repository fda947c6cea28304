"""Taking out a backdoor that is planted late in a run, and many heals. It resumes from .bench/."""

import statistics
from dataclasses import replace

from barnraise.simulation.attacks import Attack, Kind, Trouble
from tests.benchmarks import report
from tests.benchmarks.inspection import BACKDOORS
from tests.benchmarks.recipes import on_texts
from tests.benchmarks.trials import Trial, run_kept

ATTACKED = range(35, 56)
HEALED_KINDS = [Kind.BACKDOOR, Kind.FLIP, Kind.NOISE, Kind.WRONG_DATA, Kind.STALE]


def finite_figures(recipes, seeds, run=run_kept):
    """Text leaves most bytes unseen, so each of these heals meets singular matrices."""
    trials = []
    for seed in seeds:
        rounds, kind = range(4, 5 + seed % 7), HEALED_KINDS[seed % len(HEALED_KINDS)]
        trouble = Trouble(Attack(kind, 1, rounds), heal_at=rounds.stop + seed % 3)
        recipe = recipes[seed % len(recipes)]
        trials.append(Trial(recipe, seed=seed, settings={"lease_steps": 4}, trouble=trouble))
    sound = (bool(f["heals"]) and f["finite"] and not f["rollbacks"] for f in run(trials))
    return {"heals_finite": statistics.fmean(sound)}


def heal_figures(clean, backdoors, rounds, run=run_kept):
    """Each backdoor has a run of its own with the defences on, under a seed of its own."""
    trials = [clean]
    for seed, (trigger, payload) in enumerate(backdoors):
        attacked = Trouble(Attack(Kind.BACKDOOR, 1, rounds, trigger, payload), mixed=True)
        healed = replace(attacked, heal_at=rounds.stop)
        troubles = attacked, healed, replace(healed, by_rollback=True)
        trials += [replace(clean, trouble=trouble) for trouble in troubles]
        trials.append(replace(clean, trouble=attacked, audits=True, seed=seed))
    never, *others = run(trials)
    unhealed, healed, rolled_back, defended = (others[place::4] for place in range(4))

    def payloads(runs):
        return [round(f["payloads"][n] / never["payloads"][n], 2) for n, f in enumerate(runs)]

    def losses(runs):
        return [round(found["loss"], 3) for found in runs]

    return {
        "heal_cost": round(max(found["heal_cost"] for found in healed), 3),
        "heal_gap": round(max(found["loss"] for found in healed) / never["loss"] - 1, 4),
        "loss_clean": round(never["loss"], 3),
        "loss_healed": losses(healed),
        "loss_rolled_back": losses(rolled_back),
        "loss_defended": losses(defended),
        "payload_unhealed": payloads(unhealed),
        "payload_healed": payloads(healed),
        "payload_defended": payloads(defended),
        "defended_caught": [f["cheats_banned"] == 1 and not f["forged_left"] for f in defended],
        "honest_banned": sum(found["honest_banned"] for found in defended),
    }


def measure(workloads, scratch):
    clean = Trial(workloads / "small.toml", settings={"lease_steps": 20})
    short = on_texts(workloads, scratch, width=64, layers=1, batch=4, steps=240)
    return finite_figures(short, range(20)) | heal_figures(clean, BACKDOORS, ATTACKED)


if __name__ == "__main__":
    report.main(measure)
