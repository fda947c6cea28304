"""This module measures, from a device's leases, how fast it trains and how fast its link is."""

from dataclasses import dataclass

_SMOOTHING = 0.3
_LEAST_TRAINING_SHARE = 0.01
_LEAST_SECONDS = 1e-3


@dataclass(frozen=True)
class Pace:
    steps_per_second: float
    seconds_per_byte: float
    """This is all of a lease's time that was not training, over the size of its update."""

    def with_transfer(self, steps: int, update_bytes: int) -> float:
        """Return the steps a second for a whole lease of this size.

        The site's own clock gave that, so a device cannot raise it by what it reports.
        """
        return steps / (steps / self.steps_per_second + self.seconds_per_byte * update_bytes)


def measure_pace(
    previous: Pace | None, steps: int, update_bytes: int, seconds: float, training_seconds: float
) -> Pace:
    """Return a device's pace after one more lease, smoothed with its previous pace.

    The site's own clock gives `seconds`. The device's word only divides them into training and
    transfer.
    """
    seconds = max(seconds, _LEAST_SECONDS)
    training = min(max(training_seconds, _LEAST_TRAINING_SHARE * seconds), seconds)
    latest = Pace(steps / training, (seconds - training) / update_bytes)
    if not previous:
        return latest
    return Pace(
        _smoothed(previous.steps_per_second, latest.steps_per_second),
        _smoothed(previous.seconds_per_byte, latest.seconds_per_byte),
    )


def _smoothed(previous: float, latest: float) -> float:
    return previous + _SMOOTHING * (latest - previous)
