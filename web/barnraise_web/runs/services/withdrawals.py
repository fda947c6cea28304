"""Withdrawing text from a run: its rows are never served again, and its readers are healed."""

from dataclasses import dataclass

from barnraise.data.provenance import Spans, among, parse_lines, rows_holding
from barnraise.data.records import Excerpt
from barnraise.data.shards import read_shard, write_shard
from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts.models import User
from barnraise_web.datasets.services import withdraw_from
from barnraise_web.infra import jobs
from barnraise_web.infra.blobs import scratch_folder
from barnraise_web.projects.oversight import log
from barnraise_web.runs.models import Run, Shard, Withdrawal
from barnraise_web.runs.selectors.heals import origins_of, read_before_fork, readers_of
from barnraise_web.runs.services import heals, rounds
from barnraise_web.runs.services.locking import locked


@dataclass(frozen=True)
class Passage:
    rows: Spans
    served_rows: int
    rows_left: int


def find_passage(run: Run, name: str, part: str, lines: str) -> Passage:
    """With no lines, the whole file. `part` is a file within it, if it is an archive."""
    spans, index = parse_lines(lines) if lines else None, run.store.path(run.preparation.index_hash)
    places = [place for place, source in enumerate(run.preparation.sources) if source.name == name]
    rows = [span for place in places for span in rows_holding(index, place, part, spans)]
    served = [among(origins_of(run, shard), rows) for shard in run.training_shards]
    count, total = sum(int(hits.sum()) for hits in served), sum(map(len, served))
    if not count:
        raise RefusedError(
            Code.INVALID,
            "The run serves none of that text. It is withdrawn already, is held out, or is not "
            "in the file.",
        )
    if total - count < run.plan.batch:
        raise RefusedError(
            Code.INVALID, "That would leave the run no text. Cancel it, and start another."
        )
    return Passage(rows, count, total - count)


def withdraw(user: User, run_id: int, name: str, part: str, lines: str) -> None:
    heals.require_may_heal(user, run := Run.objects.get(pk=run_id))
    run.store.path(run.preparation.index_hash)  # Fetched now, so that the lock does not wait.
    with locked(run_id) as run:
        heals.require_may_heal(user, run)
        if run.withdrawals.filter(done=False).exists():
            raise RefusedError(Code.WRONG_STATE, "Other text is being withdrawn. Try again soon.")
        rows = find_passage(run, name, part, lines).rows
        withdrawal = run.withdrawals.create(
            rows=rows, what=f"{'part of ' * bool(part or lines)}{name}"
        )
        if file := run.preparation.file_named(name):
            withdraw_from(file, Excerpt(part, parse_lines(lines) if lines else None))
        log(user, f"Withdrew {withdrawal}.", run.project, run.pk)
        jobs.enqueue("withdraw", withdrawal.pk)


def carry_out(withdrawal: Withdrawal) -> None:
    """In two steps, either of which a crash may cut short."""
    if withdrawal.edition is None:
        _reissue_shards(withdrawal)
    # No update of an older edition can now enter a merge, so the readers are all known.
    run, rows = Run.objects.get(pk=withdrawal.run_id), withdrawal.rows
    readers, inherited = readers_of(run, rows), read_before_fork(run, rows)
    with locked(withdrawal.run_id) as run:
        if run.withdrawals.filter(pk=withdrawal.pk, done=False).update(
            done=True, inherited=inherited
        ):
            heals.order_removal(run, readers, "They read text that the project has withdrawn.")


def _reissue_shards(withdrawal: Withdrawal) -> None:
    run, shards = withdrawal.run, []
    edition = run.edition + 1
    with scratch_folder() as folder:
        for old in run.training_shards:
            rows = read_shard(run.store.path(old.hash))
            rows = rows[~among(origins_of(run, old), withdrawal.rows)]
            write_shard(folder / "shard", rows)
            fields = {
                "place": old.place,
                "edition": edition,
                **dict(run.store.take(folder / "shard")),
            }
            shards.append(Shard(run=run, held_out=False, rows=len(rows), **fields))
    with locked(run.pk) as run:
        if run.withdrawals.filter(pk=withdrawal.pk, edition=None).update(edition=edition):
            Shard.objects.bulk_create(shards)
            Run.objects.filter(pk=run.pk).update(edition=edition)
            rounds.set_aside(run, "text has been withdrawn since its lease")
