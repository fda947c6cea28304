"""Settings for spreading a merge over workers."""

import math

from barnraise_web.config import backends, environment

_USUAL_MB = 200 if backends.redis_url() else math.inf  # One process gains nothing by slices.
MERGE_SLICE_BYTES = 1e6 * environment.number("MERGE_SLICE_MB", _USUAL_MB, 0.001, 1e9)
