"""Which versions are kept whole, and how a device reaches the newest."""

CHECKPOINTS_PER_RUN = 10
MAX_PATCHES_BETWEEN_CHECKPOINTS = 20
MAX_PATCHES_IN_A_LEASE = 3


def is_checkpoint(patches_since: int, progress_before: float, progress: float) -> bool:
    """Keep a version whole at each tenth of the budget, and when the patches pile up."""
    crossed = int(progress * CHECKPOINTS_PER_RUN) > int(progress_before * CHECKPOINTS_PER_RUN)
    return crossed or patches_since >= MAX_PATCHES_BETWEEN_CHECKPOINTS


def starts_from_checkpoint(held: int | None, checkpoint: int) -> bool:
    """Whether a device that holds version `held` does better to load the newest checkpoint."""
    return held is None or checkpoint - held > MAX_PATCHES_BETWEEN_CHECKPOINTS // 2
