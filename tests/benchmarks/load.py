"""Thousands of devices that skip only the training, against a site on production's services.

docs/scaling.md gives the method, and the variables for a short form.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import closing
from dataclasses import asdict, astuple
from pathlib import Path

import torch
import uvloop

from barnraise_web.infra import open_files
from tests.benchmarks.crowd import measuring
from tests.benchmarks.crowd.shape import Shape, runs_for
from tests.benchmarks.report import kept_for_this_code
from tests.production import services
from tests.production.cluster import Cluster

_WORKERS = ("merging,importing,general", "checking")
_SEEDING_SECONDS = 300


def setting(name, default):
    try:
        if (value := type(default)(os.environ.get(f"LOAD_{name}", default))) > 0:
            return value
    except ValueError:
        pass
    sys.exit(f"LOAD_{name} must be a positive number, such as {default}.")


def shape_for(devices):
    # A little under five minutes, since a round also waits for its merge.
    period = setting("PERIOD_SECONDS", 285.0)
    runs, window = setting("RUNS", runs_for(devices)), setting("WINDOW_SECONDS", period / 2)
    heartbeat, patience = setting("HEARTBEAT_SECONDS", 10.0), setting("PATIENCE_SECONDS", 150.0)
    return Shape(devices, runs, period, window, heartbeat, patience)


def seed(cluster, shape):
    known = cluster.folder / "devices.json"
    environment = os.environ | {name: str(value) for name, value in cluster.environment.items()}
    environment["DJANGO_SETTINGS_MODULE"] = "barnraise_web.config.settings"
    environment["BARNRAISE_DATA_DIR"] = str(cluster.folder / "seeding")
    arguments = ["-m", "tests.benchmarks.crowd.seeding", json.dumps(asdict(shape)), known]
    subprocess.run(
        [sys.executable, *arguments], env=environment, check=True, timeout=_SEEDING_SECONDS
    )
    return json.loads(known.read_text())


def run_site(shape, restart):
    with tempfile.TemporaryDirectory() as folder, services.running() as own:
        beats = {"BARNRAISE_HEARTBEAT_SECONDS": shape.heartbeat_seconds}
        cluster = Cluster(Path(folder), own.addresses, setting("WEBS", 2), _WORKERS, **beats)
        with closing(cluster):
            seeded = seed(cluster, shape)
            figures = uvloop.run(measuring.measure(cluster.start(), own, shape, seeded, restart))
        logs = [process.output for process in cluster.processes]
    for log in filter(lambda log: "Traceback" in log, logs):
        print(log[log.index("Traceback") :][:3_000], file=sys.stderr)
    return figures | {"tracebacks": sum(log.count("Traceback") for log in logs)}


def measured(devices, restart):
    shape = shape_for(devices)
    name = "-".join(map(str, ["load", *astuple(shape), setting("WEBS", 2), restart]))
    return kept_for_this_code(name, lambda: run_site(shape, restart))


def main():
    if lacking := services.missing():
        sys.exit(f"This needs {', '.join(lacking)}. Run `make services`.")
    torch.set_num_threads(1)
    open_files.allow_many()
    devices = setting("DEVICES", 5_000)
    tenth = max(devices // 10, 1)
    many, few = measured(devices, restart=True), measured(tenth, restart=False)
    growth = (many["site_cores"] / devices) / (few["site_cores"] / tenth)
    figures = many | {
        "errors": many["errors"] + few["errors"],
        "growth": round(growth, 2),
        "site_cores": round(many["site_cores"], 3),
        "site_cores_at_a_tenth": round(few["site_cores"], 3),
        "error_kinds_at_a_tenth": few["error_kinds"],
        "heartbeat_seconds": shape_for(devices).heartbeat_seconds,
    }
    for name, value in figures.items():
        print(f"{name:<34}{value!s:>10}")
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
