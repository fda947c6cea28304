"""This module prints a run's progress as lines in a terminal."""

import textwrap
from collections.abc import Iterable, Iterator

from barnraise.client import BarnraiseError, RunInfo, RunState
from barnraise.protocol.wording import legible, printable, short_count, short_duration

_SAMPLE_WIDTH = 100


def follow(reports: Iterable[RunInfo]) -> Iterator[RunInfo]:
    """Pass the reports on, printing what is new in each."""
    before = None
    for run in reports:
        if not before or (run.shown_state, run.version) != (before.shown_state, before.version):
            print(printable(_progress_line(run)))
        if run.settings and not (before and before.settings):
            for choice in run.settings:
                print(printable(f"  {choice.name}: {choice.value}. {choice.reason}"))
        for rollback in run.rollbacks[len(before.rollbacks) if before else 0 :]:
            print(printable(rollback))
        for heal in run.heals[len(before.heals) if before else 0 :]:
            print(printable(heal))
        if run.evaluation and (not before or run.evaluation != before.evaluation):
            words = legible("".join(run.evaluation.samples[:1])).split()
            sample = textwrap.wrap(" ".join(words), _SAMPLE_WIDTH)[:1]
            accuracy = run.evaluation.accuracy
            shows = f"writes:\n    {''.join(sample)}"
            print(
                f"  Version {run.evaluation.version} has a held-out loss of "
                f"{run.evaluation.loss:.3f}, and "
                + (shows if accuracy is None else f"gets {accuracy:.1%} right.")
            )
        yield (before := run)


def require_finished(run: RunInfo) -> None:
    if run.state != RunState.FINISHED:
        raise BarnraiseError(f"Run {run.id} did not finish. {run.status}")


def _progress_line(run: RunInfo) -> str:
    if run.state.ended and run.training_seconds:
        return f"{run.status} It trained for {short_duration(run.training_seconds)}."
    if run.shown_state != RunState.RUNNING or run.training_loss is None:
        return run.status
    return (
        f"{run.progress:4.0%}  version {run.version}, "
        f"{short_count(run.tokens)} tokens, training loss {run.training_loss:.3f}, "
        f"{run.devices} device{'' if run.devices == 1 else 's'}"
    )
