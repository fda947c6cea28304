"""Which updates look odd enough for a referee to replay them at once. A score convicts nobody."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from barnraise.protocol.codecs import ROUNDED
from barnraise.protocol.work import Lease

RECENT_SCORES = 32
"""The newest of a run, which say what is usual in it."""
MOST_OTHERS = 8
"""The updates of its round with which an update is compared."""
_FEWEST_RECENT = 8
_USUAL_STEP_SHARE = 1.15
"""A little over one, as momentum repeats the step. It is far more only while the rate warms up."""
_LEAST_STEP_SHARE, _MOST_STEP_SHARE, _LEAST_AGREEMENT = 0.7, 2.0, 0.1
"""Each over what is usual."""
_DEVIATIONS = 3 * 1.48  # Three standard deviations, in median absolute ones.


@dataclass(frozen=True)
class Score:
    """What could not be measured is None."""

    step_share: float | None = None
    """How much of its lease's true first step the update holds. Other rows give about none."""
    agreement: float | None = None
    """Its cosine with the mean of the others of its round."""


def first_step_of(lease: Lease) -> Lease:
    """A lease of that step alone. With a fresh AdamW it is the sign of the batch's gradient."""
    step = (lease.head_start or lease).first(1, lease.batch)
    return lease.as_done(1).model_copy(update=dict(step) | {"head_start": None, "codec": ROUNDED})


def is_odd(score: Score, lease: Lease, recent: Sequence[Score]) -> bool:
    """`recent` are the run's scores before this one, so each model and codec sets its own bar."""
    if (share := score.step_share) is not None:
        shares = _padded([each.step_share for each in recent], 1.0)
        rates = [*(lease.head_start.rates if lease.head_start else ()), *lease.rates]
        least = _bar([min(each, _USUAL_STEP_SHARE) for each in shares], _LEAST_STEP_SHARE)
        most = _MOST_STEP_SHARE * max(statistics.median(shares), _USUAL_STEP_SHARE)
        if not least <= share <= most * max(rates) / rates[0]:
            return True
    agreements = _padded([each.agreement for each in recent], 0.0)
    return score.agreement is not None and score.agreement < _bar(agreements, _LEAST_AGREEMENT)


def _padded(values: Sequence[float | None], expected: float) -> list[float]:
    known = [value for value in values if value is not None]
    return known + [expected] * (_FEWEST_RECENT - len(known))


def _bar(values: Sequence[float], share: float) -> float:
    """It is lower where honest scores scatter, so that few of them cost a replay."""
    usual = statistics.median(values)
    scatter = statistics.median(abs(value - usual) for value in values)
    return min(share * usual, usual - _DEVIATIONS * scatter)
