"""Measuring a replay against the update, and against the audit's other replays."""

from pathlib import Path

from barnraise.coordination.verdicts import Distance, Role
from barnraise.training.replaying import distance_between
from barnraise_web.infra import jobs
from barnraise_web.trust.models import Errand
from barnraise_web.trust.services.rulings import add_evidence


@jobs.handler("compare", at_once=1)
def compare(errand_id: str) -> None:
    errand = Errand.objects.select_related("run", "audit__update").get(pk=errand_id)
    run, audit = errand.run, errand.audit
    if not audit or errand.state != Errand.State.RECEIVED:
        return
    replays = {e.role: audit.store.path(e.hash) for e in audit.errands.exclude(hash="")}

    def distance(claim: Path, replay: Role) -> Distance:
        return distance_between(claim, replays[replay], run.tensor_shapes)

    update, peer = run.store.path(audit.update.hash), replays.get(Role.PEER)
    if errand.role == Role.PEER:
        add_evidence(errand, author_to_peer=distance(update, Role.PEER))
    elif errand.role == Role.REFEREE:
        add_evidence(
            errand,
            author_to_referee=distance(update, Role.REFEREE),
            peer_to_referee=distance(peer, Role.REFEREE) if peer else None,
        )
    else:
        add_evidence(errand, spread=distance(replays[Role.ROUGH], Role.REFEREE).whole)
