"""Which versions are published, which are kept whole, and how a device reaches the newest."""

import math

CHECKPOINTS_PER_RUN = 10
MAX_PATCHES_BETWEEN_CHECKPOINTS = 20
MAX_PATCHES_IN_A_LEASE = 3
MAX_DISCARDS_IN_A_ROW = 3
_WORST_LOSS_OVER_UNTRAINED = 1.5


def objection_to(check_loss: float, untrained_loss: float) -> str | None:
    """Why a merged version must not be published, if there is a reason."""
    if not math.isfinite(check_loss):
        return "its loss is not finite"
    if check_loss > _WORST_LOSS_OVER_UNTRAINED * untrained_loss:
        return f"its loss of {check_loss:.2f} is far above the {untrained_loss:.2f} of no training"
    return None


def is_checkpoint(patches_since: int, progress_before: float, progress: float) -> bool:
    """Keep a version whole at each tenth of the budget, and when the patches pile up."""
    crossed = int(progress * CHECKPOINTS_PER_RUN) > int(progress_before * CHECKPOINTS_PER_RUN)
    return crossed or patches_since >= MAX_PATCHES_BETWEEN_CHECKPOINTS


def starts_from_checkpoint(held: int | None, checkpoint: int) -> bool:
    """Whether a device that holds version `held` does better to load the newest checkpoint."""
    return held is None or checkpoint - held > MAX_PATCHES_BETWEEN_CHECKPOINTS // 2
