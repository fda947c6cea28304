"""What must be true of a site's records after a run, whatever happened during it."""

import re

from barnraise.models.tensor_files import TensorFile
from barnraise.models.weights import apply_patch, weights_hash


def check_books(site, run, homes):
    versions = site.rows(
        "select number, hash, patch_hash, weights_hash from runs_version "
        "where run_id = ? order by number",
        run.id,
    )
    assert [number for number, *_ in versions] == list(range(run.version + 1))
    blobs = site.data_dir / "blobs" / f"run-{run.id}"
    weights = dict(TensorFile(blobs / versions[0][3]))
    for _, expected, patch, whole in versions[1:]:
        if patch:
            apply_patch(weights, blobs / patch)
        else:
            weights = dict(TensorFile(blobs / whole))
        assert weights_hash(weights) == expected

    ((merged,),) = site.rows(
        "select sum(steps) from runs_update where state = 'merged' and run_id = ?", run.id
    )
    assert merged * run.plan.step_tokens == run.tokens >= run.plan.tokens
    credited = site.rows("select update_id from credit_award where kind = 'lease' order by 1")
    accepted = (
        "select id from runs_update where state != 'received' and code != 'banned' order by 1"
    )
    assert credited == site.rows(accepted)
    totals = "select {}, sum(millicredits), sum(held), sum(tokens) from credit_{} group by 1"
    ledger, balances = totals.format("balance_id", "ledgerentry"), totals.format("id", "balance")
    # Each is one query, as idle agents go on earning by audits after a run has finished.
    assert (
        site.rows(f"{ledger} except {balances}") == site.rows(f"{balances} except {ledger}") == []
    )

    for home in homes:
        held = re.findall(
            rf"Holding version (\d+) of run {run.id}: (\w+)", (home / "agent.log").read_text()
        )
        assert held
        assert all(versions[int(number)][1] == digest for number, digest in held)


def uploads_of(home):
    """The leases for which an agent's log says that it had an update, as SQLite spells them."""
    leases = re.findall(r"Uploading the update of lease (\S+)", (home / "agent.log").read_text())
    return {lease.replace("-", "") for lease in leases}
