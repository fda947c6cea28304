"""This module works a heal out while the run goes on.

It gives the healed weights when the heal's round comes.
"""

from collections import defaultdict

from django.db.models import Q

from barnraise.codecs.frame import Frame
from barnraise.coordination.states import HealState, RoundState, UpdateState
from barnraise.models.tensor_files import TensorFile
from barnraise.models.weights import Tensors
from barnraise.training.healing import PastMerge, write_influence
from barnraise.training.restoring import Summed
from barnraise_web.infra import jobs
from barnraise_web.infra.blobs import scratch_folder
from barnraise_web.runs.models import Heal, Run, Version, Withdrawal
from barnraise_web.runs.selectors.heals import Chosen
from barnraise_web.runs.selectors.lineage import Lineage
from barnraise_web.runs.services import heals, withdrawals


@jobs.handler("heal", at_once=1)
def work_out(heal_id: str) -> None:
    heal = Heal.objects.select_related("run__head").get(pk=heal_id)
    if heal.state != HealState.WAITING:
        return
    run, lineage, influence = heal.run, Lineage(heal.run), ""
    merged = set(
        map(str, run.updates.filter(state=UpdateState.MERGED).values_list("pk", flat=True))
    )
    kept = {key: n for key, n in heal.updates.items() if n >= run.kept_from}
    held = {key: n for key, n in lineage.in_newest(kept).items() if key in merged}
    if not (held or heal.back_to or (heal.undoes and lineage.can_undo(heal.undoes))):
        heals.record_moot(heal)
        return
    if held:
        with scratch_folder() as folder:
            merges, path = _past_merges(run, lineage, held), folder / "influence"
            write_influence(merges, run.tensor_shapes, run.hidden_matrices, path)
            influence = run.store.take(path).hash
    heals.record_worked_out(heal, run.newest.era, held, influence)


@jobs.handler("withdraw", at_once=1)
def withdraw(withdrawal_id: str) -> None:
    withdrawals.carry_out(Withdrawal.objects.select_related("run").get(pk=withdrawal_id))


def healed_weights(heal: Heal, start: Version) -> Tensors:
    def stored(blob_hash: str) -> TensorFile:
        return TensorFile(heal.run.store.path(blob_hash))

    if heal.back_to:
        return stored(heal.back_to.weights_hash)
    if heal.undoes:
        return Summed(stored(start.weights_hash), undone=[stored(heal.undoes.influence_hash)])
    return Summed(stored(start.weights_hash), [stored(heal.influence_hash)])


def _past_merges(run: Run, lineage: Lineage, held: Chosen) -> list[PastMerge]:
    numbers = min(held.values()), run.newest.number
    touched, line = set(held.values()), lineage.line_to(run.newest.number)
    sides = defaultdict[tuple[int, bool], list[tuple[Frame, float]]](list)
    updates = run.updates.filter(state=UpdateState.MERGED, round__number__range=numbers)
    # The updates that stay only refine the result, so it does without those that are lost.
    updates = updates.filter(Q(pk__in=held) | ~Q(hash__in=run.lost_blobs.values("hash")))
    for update in updates.select_related("round"):
        key = str(update.pk)
        if update.round and update.round.number in touched and key not in lineage.removed:
            frame = Frame(run.store.path(update.hash), run.tensor_shapes)
            sides[update.round.number, key in held].append((frame, update.multiplier))
    rounds = run.rounds.filter(state=RoundState.MERGED, heal=None, number__range=numbers)
    return [
        PastMerge(past.outer_step, sides[past.number, False], sides[past.number, True])
        for past in rounds
        if past.number in line
    ]
