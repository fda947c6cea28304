"""Thousands of devices train and audit tiny leases for a site on production's services.

docs/scaling.md gives the method, the keys, and the variables for a short form.
"""

import json
import math
import os
import sys
import tempfile
from dataclasses import astuple
from pathlib import Path

import barnraise_web
from tests.benchmarks import report
from tests.benchmarks.crowd import sites
from tests.benchmarks.crowd.shape import Shape, runs_for
from tests.production import services

FIRST = "first"
"""This names the measurement of the first release. Each of the others is named by its size."""
_LEAST_SHARE_OF_LEASES = 0.9
_WINDOW_SECONDS = 60.0
_SITE = Path(barnraise_web.__file__).parent


def setting(name, default):
    try:
        if 0 < (value := type(default)(os.environ.get(f"LOAD_{name}", default))) < math.inf:
            return value
    except ValueError:
        pass
    sys.exit(f"LOAD_{name} must be a positive number, such as {default}.")


def shapes():
    """Return the shape of each measurement by its name, with the smallest crowds first."""
    many = setting("DEVICES", 5_000)
    few = setting("FEW_DEVICES", max(many // 10, 4))
    if not 4 <= few < many:
        sys.exit("LOAD_FEW_DEVICES must be at least 4, and less than LOAD_DEVICES.")
    sized = {str(size): _shape(size, many) for size in (few, many, 2 * many, 4 * many)}
    return {FIRST: sized[str(few)]} | sized


def _shape(devices, many):
    """Return a crowd's shape. One of more than `many` has longer leases, and no more of them."""
    # This is a little under five minutes, since a round also waits for its merge.
    usual, stretch = setting("PERIOD_SECONDS", 285.0), max(devices / many, 1)
    period, runs = usual * stretch, runs_for(devices)
    window = usual / 2 if devices < many else min(_WINDOW_SECONDS, usual / 2)
    gaps = max(round(setting("WINDOW_SECONDS", window) * runs / period), 1)
    heartbeat, patience = setting("HEARTBEAT_SECONDS", 10.0), setting("PATIENCE_SECONDS", 150.0)
    return Shape(devices, runs, period, gaps * period / runs, heartbeat, patience * stretch)


def result(name, shape, restart, measure):
    """Return a measurement's kept figures. If it has none, take it if `measure` says to."""

    def take():
        print(f"Measuring {name}.", file=sys.stderr)
        release = sites.unpack_first_release(report.KEPT) if name == FIRST else None
        with tempfile.TemporaryDirectory() as folder, services.running() as own:
            pids = {type(each).__name__.lower(): each.process.pid for each in own.all}
            options = {"service_pids": pids, "release": release, "restart": restart, "webs": webs}
            return sites.measure_site(Path(folder), own.addresses, shape, **options)

    webs = setting("WEBS", 2)
    code = sites.FIRST_RELEASE if name == FIRST else report.source_digest("", _SITE)[:12]
    sizes = (f"{size:g}" for size in (*astuple(shape), webs, restart))
    key = "-".join(["load", name, *sizes, code])
    return report.kept(key, take) if measure or report.is_kept(key) else None


def kept_up(figures):
    """Return whether the site gave out nearly all the leases that the timetable called for."""
    least = _LEAST_SHARE_OF_LEASES * figures["leases_wanted_per_second"]
    return figures["leases_per_second"] >= least


def is_held(figures, devices):
    return kept_up(figures) and figures["connected"] == devices and not figures["errors"]


def summary(results):
    """Return the headline figures. One whose measurement has not been taken is None."""
    first, few, many, *_ = (figures or {} for figures in results.values())
    costs = few.get("cpu_ms_per_lease"), first.get("cpu_ms_per_lease")
    # A site that falls behind has left work undone, and would look cheap.
    is_fair = all(costs) and kept_up(few)
    sized = {int(name): figures for name, figures in results.items() if figures and name != FIRST}
    return {
        "cpu_ratio": round(costs[0] / costs[1], 3) if is_fair else None,
        "devices": max((size for size in sized if is_held(sized[size], size)), default=0),
        "p99_ms": many.get("p99_ms"),
        "reconnect_seconds": many.get("reconnect_seconds"),
        "errors": many["errors"] + few.get("errors", 0) if many else None,
        "audits_opened": many.get("audits_opened"),
        "audits_concluded": many.get("audits_concluded"),
        "cores": many.get("cores"),
    }


def main():
    if lacking := services.missing():
        sys.exit(f"This needs {', '.join(lacking)}. Run `make services`.")
    planned = shapes()
    _, few, many, double, quadruple = planned
    only = set(filter(None, os.environ.get("LOAD_ONLY", "").split(",")))
    if only - {*planned, "none"}:
        sys.exit(f"LOAD_ONLY must list some of {','.join(planned)}, or be none.")
    results = dict.fromkeys(planned)
    for name in (FIRST, few, many, quadruple, double):
        wanted = name in only if only else True
        if name == double and not only:  # A site that holds the largest crowd holds this one.
            wanted = not is_held(results[quadruple], int(quadruple))
        results[name] = result(name, planned[name], name == many, wanted)
    taken = {name: each | {"kept_up": kept_up(each)} for name, each in results.items() if each}
    figures = summary(results)
    for title, rows in (taken | {"in all": figures}).items():
        print(title, *(f"  {name:<26}{value}" for name, value in rows.items()), sep="\n")
    print(json.dumps(figures | {"measurements": taken}))


if __name__ == "__main__":
    main()
