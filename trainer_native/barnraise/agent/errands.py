"""Audits and evaluations, which the site asks for between leases."""

from collections.abc import Callable

from barnraise.agent import orders
from barnraise.agent.cache import Cache
from barnraise.agent.trainer import Trainer
from barnraise.client.transport import Transport
from barnraise.protocol import work


def run_errand(
    errand: work.Errand,
    site: Transport,
    cache: Cache,
    trainer: Trainer,
    carry_on: Callable[[int], bool],
) -> bool:
    """Whether it was done. Nothing is kept of one that was not: the site gives it out again."""
    cache.trim()
    for blob in errand.task.blobs:
        cache.fetch(errand.run.id, blob)
    result = cache.folder / "replay"
    order = orders.RunErrand(run=errand.run, task=errand.task, blobs=cache.folder, result=result)
    reply = trainer.run_errand(order, carry_on)
    if not carry_on(0):  # Part of a replay would count as a false one.
        return False
    if isinstance(reply, orders.Measured):
        site.post(f"errands/{errand.id}/measures/", work.Thanks, reply.measures)
    else:
        site.send_file("PUT", f"errands/{errand.id}/replay/", work.Thanks, result)
    return True


def describe(errand: work.Errand) -> str:
    if isinstance(errand.task, work.Appraisal):
        return "evaluating a checkpoint"
    return f"auditing a lease of {errand.task.lease.steps} steps"
