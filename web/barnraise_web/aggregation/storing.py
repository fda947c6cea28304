"""Between a version's tensors and its blobs."""

from barnraise.models.weights import Weights, dump_tensors, load_tensors, weights_hash
from barnraise.training.merging import MergeState
from barnraise_web.runs.models import Run, Version


def store_version(run: Run, weights: Weights, state: MergeState, check_loss: float) -> Version:
    """Write the blobs of a version, and return its row, unsaved."""
    stored = run.store.put([dump_tensors(weights)])
    return Version(
        run=run,
        number=0,
        hash=weights_hash(weights),
        weights_hash=stored.hash,
        weights_size=stored.size,
        merge_state_hash=run.store.put([dump_tensors(state.to_tensors())]).hash,
        check_loss=check_loss,
    )


def load_weights(run: Run, version: Version) -> Weights:
    return load_tensors(run.store.path(version.weights_hash))


def load_merge_state(run: Run, version: Version) -> MergeState:
    return MergeState.from_tensors(load_tensors(run.store.path(version.merge_state_hash)))
