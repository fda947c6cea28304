"""This module makes the router of a model of paths.

The first router comes from the text alone, and later ones from the paths' losses.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from barnraise.data.routing import (
    Features,
    Labels,
    Profiles,
    Router,
    Scores,
    features_of,
    profile_of,
    scores_of,
)
from barnraise.data.shards import Rows, read_shard, row_order

_SAMPLE_TOKENS, _PROFILED_TOKENS = 2**19, 2**21
_FEWEST_ROWS = 2_048
_TRIES, _PASSES, _SWEEPS = 4, 12, 6


def sample_of(shards: Iterable[Path], seed: int = 0, tokens: int = _SAMPLE_TOKENS) -> Rows:
    """Return a shuffled sample of the shards' rows.

    Each shard is a fair sample of all the data, so the first few shards are enough.
    """
    parts: list[Rows] = []
    for path in shards:
        parts.append(read_shard(path))
        wanted = max(tokens // parts[0].shape[1], _FEWEST_ROWS)
        if sum(map(len, parts)) >= wanted:
            break
    rows = np.concatenate(parts)
    return rows[row_order(len(rows), seed)[:wanted]]


def features_in(shards: Iterable[Path], longest: int) -> Features:
    """Return, in one row, the features of a sample that is large enough for a subject's profile."""
    return features_of(sample_of(shards, tokens=_PROFILED_TOKENS), longest).reshape(1, -1)


def cluster(rows: Rows, count: int, longest: int, prefix: int, seed: int) -> Router:
    """Return a router that divides the rows into `count` groups of equal size.

    The groups are found from whole rows, and the router then chooses among them by a row's prefix.
    """
    features, draws = features_of(rows, longest), np.random.default_rng(seed)
    tries = [_cluster_once(features, count, draws) for _ in range(_TRIES)]
    profiles = max(tries, key=lambda found: scores_of(features, found).max(1).sum())
    return _even(Router(profiles, np.zeros(count, np.float32), longest, prefix), rows)


def improved(router: Router, rows: Rows, losses: Scores) -> Router | None:
    """Return a new router that does better on unseen rows, or None if the new one does not.

    `losses` holds each path's loss on each row, with the shape [rows, paths].
    """
    taught = len(rows) * 3 // 4
    best = _even_labels(-losses[:taught])
    profiles = _profiles(features_of(rows[:taught], router.longest), best, router.choices)
    # The old profiles have seen more rows, and the new ones know which path is best.
    blend = np.logaddexp(router.profiles, profiles, dtype=np.float32) - np.log(2)
    new = _even(replace(router, profiles=blend.astype(np.float16)), rows)
    places = np.arange(taught, len(rows))
    before, after = (losses[places, each.route(rows[places])].sum() for each in (router, new))
    return new if after < before else None


def _cluster_once(features: Features, count: int, draws: np.random.Generator) -> Profiles:
    """Cluster the rows from one random start, and return the clusters' profiles.

    Each half of the rows is labelled by the other half's profiles. Otherwise a row would stay in
    the cluster whose profile it helped to make.
    """
    halves = features[0::2], features[1::2]
    labels = draws.integers(count, size=len(halves[0]))
    for turn in range(_PASSES):
        profiles = _profiles(halves[turn % 2], labels, count)
        labels = _even_labels(scores_of(halves[1 - turn % 2], profiles))
    return _profiles(features, _even_labels(scores_of(features, profiles)), count)


def _profiles(features: Features, labels: Labels, count: int) -> Profiles:
    return np.stack([profile_of(features[labels == choice]) for choice in range(count)], 1)


def _even(router: Router, rows: Rows) -> Router:
    return replace(router, biases=_biases(scores_of(router.features(rows), router.profiles)))


def _even_labels(scores: Scores) -> Labels:
    labels: Labels = (scores + _biases(scores)).argmax(1)
    return labels


def _biases(scores: Scores) -> Scores:
    """Return the biases with which each choice is the best for an equal share of the rows."""
    count = scores.shape[1]
    biases = np.zeros(count, np.float32)
    for choice in list(range(count)) * _SWEEPS if len(scores) else ():
        biases[choice] = -np.inf
        behind = (scores + biases).max(1) - scores[:, choice]
        biases[choice] = np.quantile(behind, 1 / count)
    return biases
