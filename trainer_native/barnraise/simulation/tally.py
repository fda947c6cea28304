"""This module sums up what audits and heals came to in a simulated run."""

from collections.abc import Mapping

from barnraise.coordination.audits import Cause
from barnraise.simulation.auditing import Auditing
from barnraise.simulation.scenario import Trust
from barnraise.simulation.site import VirtualSite


def tally_trust(
    site: VirtualSite, auditing: Auditing, cheats: Mapping[str, int], trained_steps: int
) -> Trust:
    """Return the run's figures on audits, bans and heals.

    `cheats` has the device behind each of the cheats' accounts.
    """
    replayed, banned = auditing.replayed_steps, auditing.banned
    all_steps = max(trained_steps + replayed.total(), 1)
    by_chance = replayed[Cause.CHANCE] + replayed[Cause.ODD]
    kept = [e for v in site.versions if not v.undone for e in v.updates if not e.removed]
    sound = sum(entry.steps for entry in kept if entry in auditing.replayed)
    return Trust(
        audits=len(auditing.audits),
        audit_share=replayed.total() / all_steps,
        proven_audit_share=by_chance / max(auditing.proven_steps + by_chance, 1),
        closing_audit_share=replayed[Cause.CLOSING] / all_steps,
        scoring_share=len(auditing.scores) / max(trained_steps, 1),
        replayed_share=sound / max(sum(entry.steps for entry in kept), 1),
        cheats_banned=len({cheats[name] for name in banned if name in cheats}),
        honest_banned=len(banned - cheats.keys()),
        heals=[version.heal for version in site.versions if version.heal],
        heal_cost=site.position.refunded_steps / max(site.healed_steps, 1),
    )
