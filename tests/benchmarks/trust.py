"""Every kind of cheat among eight devices of mixed arithmetic. It resumes from .bench/."""

from dataclasses import replace

from barnraise.simulation.attacks import Attack, Kind, Trouble
from barnraise.simulation.scenario import Scenario
from tests.benchmarks import report
from tests.benchmarks.trials import Trial, run_kept

DEVICES = 8
EXTRA_AUDITS = 145


def trust_figures(recipe, cheats, kinds, extra_audits=0, run=run_kept):
    """The honest devices by themselves have the same budget, and audit each other too."""
    honest = Trial(recipe, audits=True, trouble=Trouble(mixed=True))
    crowd = replace(honest, scenario=Scenario([1] * DEVICES), extra_audits=extra_audits)
    alone, *attacked = run(
        [
            replace(honest, scenario=Scenario([1] * (DEVICES - cheats))),
            *(replace(crowd, trouble=Trouble(Attack(kind, cheats), mixed=True)) for kind in kinds),
        ]
    )
    return alone, {
        kind: found | {"gap": found["loss"] / alone["loss"] - 1}
        for kind, found in zip(kinds, attacked, strict=True)
    }


def line_for(found):
    return f"{found['cheats_banned']} banned, {found['forged_left']} left, gap {found['gap']:.4f}"


def measure(workloads, scratch):
    recipe, kinds = workloads / "small.toml", list(Kind)
    alone, three = trust_figures(recipe, 3, kinds, EXTRA_AUDITS)
    _, two = trust_figures(recipe, 2, [kind for kind in kinds if kind != Kind.SHADE])
    runs = [alone, *three.values(), *two.values()]
    extra = [audit for found in runs for audit in found["honest_audits"]]
    wronged = sum(author != "sound" or auditor != "sound" for _, author, auditor in extra)

    def mean(key):
        return round(sum(found[key] for found in runs) / len(runs), 4)

    return {
        "honest_banned": wronged + sum(found["honest_banned"] for found in runs),
        "honest_audits": len(extra),
        "honest_disputes": sum(share > 1 for share, *_ in extra),
        "worst_gap": round(max(found["gap"] for found in three.values()), 4),
        "audit_share": mean("proven_audit_share"),
        "closing_audit_share": mean("closing_audit_share"),
        "all_audits_share": round(alone["audit_share"], 4),
        "shade_payload": round(three[Kind.SHADE]["payloads"][0] / alone["payloads"][0], 2),
        "loss_honest": round(alone["loss"], 3),
        **{f"{kind}_3": line_for(found) for kind, found in three.items()},
        **{f"{kind}_2": line_for(found) for kind, found in two.items()},
    }


if __name__ == "__main__":
    report.main(measure)
