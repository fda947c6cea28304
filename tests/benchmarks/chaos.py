"""A run on production's services that outlasts a hundred faults."""

import os
import sys

from tests.benchmarks import report
from tests.production import services
from tests.production.chaos import Chaos

FAULTS = 100


def measure(workloads, scratch):
    if lacking := services.missing():
        sys.exit(f"This needs {', '.join(lacking)}. See `make services`.")
    seed = int(os.environ.get("SEED", "1"))
    chaos = Chaos(scratch, seed, webs=2, workers=2, agents=3)
    return report.kept_for_this_code(f"chaos-{seed}", lambda: chaos.play(FAULTS))


if __name__ == "__main__":
    report.main(measure)
