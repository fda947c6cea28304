"""This module stores a shard that is made of another shard's rows."""

import numpy as np
from numpy.typing import NDArray

from barnraise.data.shards import Rows, write_shard
from barnraise_web.infra.blobs import scratch_folder
from barnraise_web.runs.models import Run, Shard


def store_shard(run: Run, rows: Rows, origins: NDArray[np.int64] | None) -> Shard:
    """Store the rows as a training shard, and return its unsaved `Shard`."""
    with scratch_folder() as folder:
        write_shard(path := folder / "shard", rows)
        shard = Shard(run=run, held_out=False, rows=len(rows), **dict(run.store.take(path)))
    if origins is not None:
        shard.origins_hash = run.store.put([origins.astype("<i8").tobytes()]).hash
    return shard
