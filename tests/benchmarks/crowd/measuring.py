"""One crowd meets one site: it arrives, is measured at work, and sees the site restart."""

import math
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing, contextmanager, suppress

import psutil

from tests.benchmarks.crowd.crowd import MOST_DEVICES
from tests.benchmarks.crowd.remote import Remote, call_all

_LOOK_SECONDS = 5
_ABSENT = "select id from accounts_device where present_until is null or present_until <= now()"
_AUDITS = "select to_jsonb(a) from trust_audit a where id > ?"
_WARMING_UP = """
    select 1 from infra_job where not_before <= now() + interval '1 minute'
    union all select 1 from trust_audit where closed_at is null
    union all select 1 where not exists (select 1 from runs_version where number > 0)
"""
_BENCHMARK = ("devices", "training")


class Measurement:
    def __init__(self, cluster, service_pids, shape, seeded, is_first_release):
        self._cluster, self._service_pids = cluster, service_pids
        self._shape, self._seeded, self._is_first_release = shape, seeded, is_first_release
        self._crowds, self._trainer_pids, self._errors = [], [], Counter()

    def take(self, restart):
        with ExitStack() as stack:
            self._crowds = [stack.enter_context(closing(crowd)) for crowd in self._start_crowds()]
            with timed("Starting the site"):
                self._cluster.start()
                self._trainer_pids = call_all(self._crowds, "start_training")
            with timed(f"Connecting {self._shape.devices:,} devices"):
                call_all(self._crowds, "arrive")
            with timed("Warming up"):
                self._warm_up()
            with timed("Measuring"):
                call_all(self._crowds, "begin", time.monotonic())
                time.sleep(self._shape.lead_seconds)
                figures = self._watch()
            if restart:
                with timed("Restarting"):
                    figures["reconnect_seconds"] = self._restart()
            for process in self._cluster.running.values():
                process.kill()  # So that thousands of sockets need not close politely.
        return figures

    def _start_crowds(self):
        shape, seeded, ports = self._shape, self._seeded, self._cluster.ports
        count = math.ceil(shape.devices / MOST_DEVICES)
        shares = [[] for _ in range(count)]
        for number, known in enumerate(seeded["devices"]):
            seat, place = divmod(number, shape.runs)
            shares[place % count].append(known | {"port": ports[seat % len(ports)]})
        rest = self._cluster.folder / "blobs", self._is_first_release
        for share in shares:
            yield Remote("tests.benchmarks.crowd.crowd:Crowd", shape, seeded["runs"], share, *rest)

    def _warm_up(self):
        """Wait until the first run's round is merged and audited, so that all code is loaded."""
        call_all(self._crowds, "warm_up")
        deadline = time.monotonic() + self._shape.patience_seconds
        while self._cluster.rows(_WARMING_UP):
            if time.monotonic() > deadline:
                self._errors["never warmed up"] += 1
                return
            time.sleep(0.5)

    def _watch(self):
        """Measure the window. Errors count from the first connection on, and all else within it."""
        shape, rows, absent = self._shape, self._cluster.rows, set()
        earlier = self._audits()
        call_all(self._crowds, "open_window")
        before, began_at = self._processor_seconds(), time.monotonic()
        while (left := began_at + shape.window_seconds - time.monotonic()) > 0:
            absent |= set(rows(_ABSENT))
            time.sleep(min(left, _LOOK_SECONDS))
        errors, counts, times = _summed(call_all(self._crowds, "seen"))
        after, seconds = self._processor_seconds(), time.monotonic() - began_at
        cores = {name: (after[name] - before[name]) / seconds for name in after}
        site_cores = sum(share for name, share in cores.items() if name not in _BENCHMARK)
        audits, leases = self._audits(), counts["leases handed in"]
        errors += self._errors + _audit_errors(audits)
        errors += Counter({"counted as absent": len(absent)})
        errors += Counter(verdict=rows("select count(*) from trust_verdict")[0][0])
        causes = Counter(audit["cause"] for audit in audits)
        causes -= Counter(audit["cause"] for audit in earlier)
        return {
            "connected": counts["connected"],
            "runs": shape.runs,
            "errors": errors.total(),
            "error_kinds": dict(errors),
            "leases": leases,
            "leases_per_second": round(counts["leases given"] / seconds, 2),
            "leases_wanted_per_second": round(shape.leases_per_second, 2),
            "audits_opened": causes.total(),
            "audits_concluded": _concluded(audits) - _concluded(earlier),
            "audits_concluded_before": _concluded(earlier),
            "audit_causes": dict(causes),
            "p99_ms": _percentile_ms(times["work"] + times["upload"], 0.99),
            "median_ms": {kind: _percentile_ms(each, 0.5) for kind, each in times.items()},
            "requests": {kind: len(each) for kind, each in times.items()},
            "jobs_left": dict(rows("select task, count(*) from infra_job group by task")),
            "cpu_ms_per_lease": round(1_000 * site_cores * seconds / leases, 1) if leases else None,
            "site_cores": round(site_cores, 4),
            "cores": {name: round(share, 4) for name, share in cores.items()},
        }

    def _audits(self):
        """Return the audits that were not seeded, each with the columns that its release has."""
        return [audit for (audit,) in self._cluster.rows(_AUDITS, self._seeded["last_audit"])]

    def _restart(self):
        """Return the time from the killing of the site until every device has a new welcome."""
        cluster, shape, killed_at = self._cluster, self._shape, time.monotonic()
        for process in cluster.running.values():
            process.kill()
        gone_at, welcomes = time.monotonic(), []
        for name in cluster.roles:
            cluster.launch(name)
        while time.monotonic() - killed_at < shape.patience_seconds:
            time.sleep(0.5)
            answers = call_all(self._crowds, "welcomes_since", gone_at)
            if len(welcomes := [at for answer in answers for at in answer]) == shape.devices:
                return round(max(welcomes) - killed_at, 1)
        print(f"Only {len(welcomes):,} devices came back.", file=sys.stderr)
        return None

    def _processor_seconds(self):
        roots = {name: process.popen.pid for name, process in self._cluster.running.items()}
        seconds = {name: _with_children(pid) for name, pid in (roots | self._service_pids).items()}
        training = sum(map(_with_children, self._trainer_pids))
        devices = sum(_with_children(crowd.popen.pid) for crowd in self._crowds) - training
        return seconds | {"devices": devices, "training": training}


@contextmanager
def timed(what):
    began_at = time.monotonic()
    yield
    print(f"{what} took {time.monotonic() - began_at:.0f} s.", file=sys.stderr)


def _summed(reports):
    errors, counts, times = Counter(), Counter(), defaultdict(list)
    for its_errors, its_counts, its_times in reports:
        errors, counts = errors + its_errors, counts + its_counts
        for kind, seconds in its_times.items():
            times[kind] += seconds
    return errors, counts, times


def _concluded(audits):
    return sum(bool(audit["finding"]) for audit in audits)


def _audit_errors(audits):
    """Count what should never come of honest work."""
    errors = Counter(f"audit: {a['finding']}" for a in audits if a["finding"] not in ("", "sound"))
    return errors + Counter(
        f"audit: {k}" for a in audits for k in ("disputed", "unproven") if a.get(k)
    )


def _with_children(pid):
    root, seconds = psutil.Process(pid), 0.0
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])  # Two of these count children that have ended.
    return seconds


def _percentile_ms(seconds, share):
    return round(1_000 * sorted(seconds)[math.ceil(share * len(seconds)) - 1]) if seconds else None
