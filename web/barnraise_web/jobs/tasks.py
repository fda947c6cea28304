"""Importing this module registers every task."""

import itertools
import logging
import threading

from barnraise_web.audits.services import closing, scores, searches
from barnraise_web.audits.services.inspections import keep_inspections_moving
from barnraise_web.config.celery import app
from barnraise_web.credit.scoring import fold_ledger
from barnraise_web.deletion.guests import forget_idle_guests
from barnraise_web.deletion.projects import keep_stores_empty
from barnraise_web.devices import staging
from barnraise_web.devices.peers import tracker
from barnraise_web.inference.experts import fallbacks
from barnraise_web.inference.serving import answers, offering
from barnraise_web.infra import jobs, outages
from barnraise_web.jobs import (
    answering,
    blending,
    checking,
    comparing,
    cutting,
    experts,
    exporting,
    forking,
    graphing,
    healing,
    inquiring,
    inspections,
    merging,
    preparing,
    repairing,
    scoring,
    screening,
)
from barnraise_web.jobs.paths import modules, routing
from barnraise_web.jobs.process import rest_idle_processes
from barnraise_web.runs.notices import watching
from barnraise_web.runs.paths import services as paths
from barnraise_web.runs.services import heals, oversight, questions, rounds
from barnraise_web.runs.splitting.pieces import forget_old_pieces

__all__ = [
    "answering",
    "blending",
    "checking",
    "comparing",
    "cutting",
    "experts",
    "exporting",
    "forking",
    "graphing",
    "healing",
    "inquiring",
    "inspections",
    "merging",
    "modules",
    "preparing",
    "repairing",
    "routing",
    "scoring",
    "screening",
    "tick",
    "tracker",
]

CHORES = (
    rounds.keep_time,
    oversight.time_stops,
    keep_inspections_moving,
    scores.order_scores,
    searches.keep_searching,
    heals.keep_healing,
    closing.finish_runs,
    paths.keep_mixtures,
    closing.give_up_on_cancelled_runs,
    closing.settle_credit,
    fold_ledger,
    answers.keep_answering,
    fallbacks.fall_back,
    watching.notice_events,
    keep_stores_empty,
)
"""These chores do what the passing of time calls for, and whatever a crash left undone."""

TIDYING = (
    answers.forget_old_answers,
    offering.note_taints,
    forget_old_pieces,
    questions.forget_old_questions,
    staging.forget_abandoned_pieces,
    forget_idle_guests,
    rounds.follow_the_clock,
)
"""Nobody waits for these chores, so only one tick in 60 does them."""

_tidies = itertools.cycle([True] + [False] * 59)
_ticking = threading.Lock()

logger = logging.getLogger(__name__)


@app.task(name="tick", shared=False, lazy=False)
def tick() -> None:
    """Do the site's chores, unless another tick is still doing them.

    Slow ticks would otherwise pile up, slow each other, and starve every other writer.
    """
    if _ticking.acquire(blocking=False):
        try:
            if _do_chores():
                jobs.note_chores_done()
        finally:
            _ticking.release()


def _do_chores() -> bool:
    """Do each chore that is due, and return whether all of them succeeded."""
    tidying, succeeded = TIDYING if next(_tidies) else (), True
    for chore in (jobs.sweep, *CHORES, *tidying, rest_idle_processes):
        try:
            chore()
        except Exception as error:
            succeeded = False
            if not (cause := outages.outage_behind(error)):
                logger.exception("%s failed, and will be tried again", chore.__name__)
                continue
            outages.note(f"The site's chores wait: {cause}", error)
            if cause == outages.DATABASE_AWAY:  # Each of the others would wait for it in turn.
                break
    return succeeded
