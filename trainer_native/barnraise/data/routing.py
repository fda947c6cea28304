"""This module chooses a path or an expert for some tokens.

It goes by how likely each choice's data makes the tokens' n-grams. A profile describes one choice's
data alone, so a choice can come or go without any other needing a new profile.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from barnraise.data.refusals import refuse
from barnraise.data.shards import MUTED, TOKEN, Rows, mix
from barnraise.protocol.plan import Plan

BUCKETS = 2**15
MOST_TOKENS_READ = 256
"""A router reads at most this many tokens of one row or prompt."""
_PADDING = 0
"""N-grams that hold padding go into this bucket, which adds nothing to any score."""
_UNSEEN_SHARE = 0.02
_BASE_HANDICAP = 0.07
"""A base's score is lowered by this many nats for each n-gram.

A base may have read a subject too, and that subject's expert should still win.
"""
_VALUES_AT_ONCE = 2**22

Features = NDArray[np.uint16]
"""Features give the bucket of each n-gram, with the shape [rows, n-grams]."""
Profiles = NDArray[np.float16]
"""Profiles give the logarithm of each bucket's share, as [buckets] or [buckets, choices]."""
Scores = NDArray[np.float32]
Labels = NDArray[np.intp]


def longest_ngram(vocabulary: int) -> int:
    """Return the most tokens in an n-gram: about a word of bytes, or a pair of larger tokens."""
    return 4 if vocabulary <= 512 else 2


def features_of(rows: Rows, longest: int) -> Features:
    rows = rows[:, :MOST_TOKENS_READ]
    tokens, real = (rows & TOKEN).astype(np.uint32), rows != MUTED
    hashes, whole, found = np.ones_like(tokens), real, []
    for length in range(min(longest, rows.shape[1])):
        width = rows.shape[1] - length
        hashes = mix(mix(hashes[:, :width]) + tokens[:, length:])
        whole = whole[:, :width] & real[:, length:]
        found.append(np.where(whole, 1 + hashes % (BUCKETS - 1), _PADDING).astype(np.uint16))
    return np.concatenate(found, 1)


def profile_of(features: Features) -> Profiles:
    """Return the profile of some features, which is the logarithm of each bucket's share.

    A fixed share is kept for what was not seen, so that more data is no advantage in itself.
    """
    counts = np.bincount(features.ravel(), minlength=BUCKETS)
    counts[_PADDING] = 0
    shares = (1 - _UNSEEN_SHARE) * counts / max(counts.sum(), 1) + _UNSEEN_SHARE / BUCKETS
    shares[_PADDING] = 1
    profile: Profiles = np.log(shares).astype(np.float16)
    return profile


def as_a_base(profile: Profiles) -> Profiles:
    handicapped: Profiles = profile - np.float16(_BASE_HANDICAP)
    handicapped[_PADDING] = 0
    return handicapped


def scores_of(features: Features, profiles: Profiles) -> Scores:
    """Return each row's score under each choice's profile, with the shape [rows, choices]."""
    size = max(_VALUES_AT_ONCE // (features.shape[1] * profiles.shape[1]), 1)
    parts = (features[first : first + size] for first in range(0, max(len(features), 1), size))
    return np.concatenate([profiles[part].sum(1, dtype=np.float32) for part in parts])


@dataclass(frozen=True, eq=False)
class Router:
    profiles: Profiles
    biases: Scores
    longest: int
    prefix: int = MOST_TOKENS_READ

    @classmethod
    def among(cls, profiles: Sequence[Profiles], longest: int) -> Self:
        return cls(np.stack(profiles, 1), np.zeros(len(profiles), np.float32), longest)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        stored = load(content)
        return cls(stored["profiles"], stored["biases"], *map(int, stored["lengths"]))

    def to_bytes(self) -> bytes:
        lengths = np.array([self.longest, self.prefix], np.int64)
        return save(
            {"profiles": self.profiles, "biases": self.biases, "lengths": lengths},
            {"barnraise_router": "1"},
        )

    @property
    def choices(self) -> int:
        return len(self.biases)

    def features(self, rows: Rows) -> Features:
        return features_of(rows[:, : self.prefix], self.longest)

    def route(self, rows: Rows) -> Labels:
        """Return the best choice for each row. Among equal choices, the first wins."""
        labels: Labels = (scores_of(self.features(rows), self.profiles) + self.biases).argmax(1)
        return labels

    def route_prompt(self, tokens: Sequence[int]) -> int:
        """Return the best choice for a prompt.

        The biases are for a whole prefix, so a shorter prompt gets its share of them.
        """
        if not tokens:
            return 0
        features = self.features(np.array([tokens[: self.prefix]]))
        in_a_prefix = sum(max(self.prefix - length, 0) for length in range(self.longest))
        biases = self.biases * features.size / in_a_prefix
        return int((scores_of(features, self.profiles)[0] + biases).argmax())

    def divide(self, rows: Rows) -> Iterator[Labels]:
        """Yield, for each choice, the indices of the rows that go to it."""
        labels = self.route(rows)
        return (np.flatnonzero(labels == choice) for choice in range(self.choices))


def past_the_prefix(rows: Rows, prefix: int) -> Rows:
    """Return the rows with their prefix muted, so that a loss counts only what no router read."""
    muted = rows.copy()
    muted[:, :prefix] |= MUTED
    return muted


def require_enough(plan: Plan, training: Sequence[int], held_out: Sequence[int]) -> None:
    """Refuse a plan in which a path has too few rows.

    `training` and `held_out` count the rows that each path has been dealt.
    """
    if min(training) < plan.batch:
        refuse(
            "paths: the data is too little, or its rows begin too alike, to give each path a "
            "step's worth. Add data, raise paths.prefix, or ask for fewer paths."
        )
    if not all(held_out):
        refuse("paths: no held-out row goes to one of the paths. Hold more out, or ask for fewer.")
