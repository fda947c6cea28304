"""This module makes the profile of a run's data, and turns profiles into bytes and back."""

import numpy as np

from barnraise.data.clustering import features_in
from barnraise.data.routing import Profiles, longest_ngram, profile_of
from barnraise_web.runs.models import Run


def profile_of_run(run: Run) -> Profiles:
    longest = longest_ngram(run.plan.architecture.outputs)
    features = [
        features_in((each.store.path(shard.hash) for shard in each.training_shards), longest)
        for each in _trained_in(run)
    ]
    return profile_of(np.concatenate(features, 1))


def stored_profile(profile: Profiles) -> bytes:
    return profile.astype("<f2").tobytes()


def read_profile(stored: bytes | memoryview) -> Profiles:
    return np.frombuffer(stored, "<f2")


def _trained_in(run: Run) -> list[Run]:
    """Return the runs whose data the model was trained on. A blend has the data of its parts."""
    if not run.is_blend:
        return [run]
    return [each for part in run.blended_from.all() for each in _trained_in(part.run)]
