"""What a run takes of a device's memory and of the site's, by arithmetic alone."""

from barnraise.protocol.architectures import Architecture
from barnraise.protocol.plan import Plan

_FLOAT_BYTES = 4
_DEVICE_COPIES = 6  # master copy, weights, gradients, two moments, update
_SITE_COPIES = 10  # weights, momentum, error: old and new; mean, patch, model, file
_LOGIT_COPIES = 3
_ACTIVATION_BYTES = 1_000_000_000


def rows_at_once(architecture: Architecture, context: int) -> int:
    """How many rows of a batch go through the model together. Larger batches are split."""
    return max(_ACTIVATION_BYTES // _row_bytes(architecture, context), 1)


def device_memory_bytes(plan: Plan) -> int:
    rows = min(plan.batch, rows_at_once(plan.architecture, plan.context))
    model = _FLOAT_BYTES * _DEVICE_COPIES * plan.architecture.parameters
    return model + rows * _row_bytes(plan.architecture, plan.context)


def site_memory_bytes(plan: Plan) -> int:
    """For merging and evaluating."""
    logits = _LOGIT_COPIES * plan.context * plan.architecture.vocabulary
    return _FLOAT_BYTES * (_SITE_COPIES * plan.architecture.parameters + logits)


def _row_bytes(architecture: Architecture, context: int) -> int:
    return _FLOAT_BYTES * context * architecture.activations_per_token
