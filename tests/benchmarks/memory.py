"""What a lease on a model of a billion parameters takes, fitted as for a card of 12 GB.

It runs on the CPU, so it measures the tensors, and not a card's allocator or its driver.
"""

import resource
import time

import numpy as np
import psutil
import torch

from barnraise.coordination.memory import Load
from barnraise.models.building import build_model
from barnraise.models.weights import weights_of
from barnraise.protocol.codecs import ROUNDED
from barnraise.training.engine import Engine
from barnraise.training.lease import do_lease
from barnraise.training.methods import default
from tests.benchmarks import report
from tests.coordination.builders import plan
from tests.training.rig import always, lease_of

BILLION = {
    "hidden_size": 2_048,
    "intermediate_size": 5_632,
    "num_hidden_layers": 20,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "vocab_size": 32_000,
}
FREE_BYTES = 11.5 * 2**30


def measure_lease(config, context, free_bytes):
    of = plan(model={"config": config}, data={"context": context})
    load = Load.of(of)
    fit = load.fit_into(int(free_bytes), on_card=True)
    idle = psutil.Process().memory_info().rss
    device = default.Device(Engine(build_model(of.architecture), fit))
    master = weights_of(device.engine.model)
    # The first step's backward pass comes before there is an optimiser, so it takes two.
    rows = np.random.default_rng(0).integers(256, size=(2 * fit.rows_at_once, context + 1))
    lease, started = lease_of(steps=2, batch=fit.rows_at_once, codec=ROUNDED), time.perf_counter()
    do_lease(device, master, rows, lease, always)
    peak = 1_024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - idle
    return {
        "parameters": of.architecture.parameters,
        "rows_at_once": fit.rows_at_once,
        "planned_gib": round(load.bytes_for(fit, on_card=True) / 2**30, 2),
        "peak_gib": round((peak - 4 * of.architecture.parameters) / 2**30, 2),  # Less the master.
        "seconds": round(time.perf_counter() - started),
    }


def measure(workloads, scratch):
    torch.set_num_threads(2)
    return measure_lease(BILLION, 1_024, FREE_BYTES)


if __name__ == "__main__":
    report.main(measure)
