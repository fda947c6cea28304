"""This module keeps a model's paths in step, and says when their rows are routed again."""

from collections.abc import Sequence

from barnraise.protocol.paths import Paths

_HALVING_LEAD = 0.03
_LAST_REROUTING = 0.6
"""Rerouting falls within this share of the budget. Paths need the rest to learn their new rows."""


def path_priority(progress: float, all_paths: Sequence[float]) -> float:
    """Return a path's part of its whole model's priority, which falls as the path gets ahead.

    A path that ran far ahead would pull shared modules its own way.
    """
    return float(0.5 ** ((progress - min(all_paths)) / _HALVING_LEAD)) / len(all_paths)


def is_rerouting_due(paths: Paths, done: int, all_paths: Sequence[float]) -> bool:
    due_at = _LAST_REROUTING * (done + 1) / (paths.reroutings + 1)
    return done < paths.reroutings and min(all_paths) >= due_at and max(all_paths) < 1
