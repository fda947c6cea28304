"""What peers spare the site, and how fast a link is. docs/benchmarks.md gives the method."""

import random
import re
import time
from contextlib import closing
from unittest import mock

from barnraise.peers import handshake
from tests.benchmarks import report
from tests.benchmarks.recipes import variant
from tests.e2e.processes import Site, wait_for
from tests.e2e.splitting import log_of, running
from tests.peers.neighbours import Neighbour, no_shortcut

DEVICES, ROUNDS = 16, 12
_PATIENCE_SECONDS = 1_800


def fetched(site, names):
    logs = "".join(log_of(site, name) for name in names)
    pairs = re.findall(r"Fetched (\d+) bytes, (\d+) of them", logs)
    return [sum(int(pair[side]) for pair in pairs) for side in (0, 1)]


def sharing(workloads, scratch):
    recipe = variant(workloads / "medium.toml", scratch, method={"lease_steps": 2})
    # Sixteen agents share the cores, so any of them may stand still for seconds.
    with closing(Site(scratch / "sharing", BARNRAISE_HEARTBEAT_SECONDS=10)) as site:
        client = site.start().client()
        homes = [site.link(f"peer{number}", direct=True) for number in range(DEVICES)]
        run, _ = running(site, client, recipe)
        for home in homes[:-1]:
            site.agent(home)
        working = "select count(distinct device_id) from runs_lease"
        wait_for(
            lambda: site.rows(working) == [(DEVICES - 1,)], "all to work", _PATIENCE_SECONDS, 1
        )
        site.agent(homes[-1])
        wait_for(lambda: site.rows(working) == [(DEVICES,)], "the newcomer", _PATIENCE_SECONDS, 1)
        newcomer = fetched(site, [homes[-1].name])
        last = client.run(run).version + ROUNDS
        wait_for(lambda: client.run(run).version >= last, "the rounds", _PATIENCE_SECONDS, 1)
        total, from_site = fetched(site, [home.name for home in homes])
    return {
        "site_share": round(from_site / total, 3),
        "newcomer_site_share": round(newcomer[1] / newcomer[0], 3),
        "downloaded_mb": round(total / 1e6, 1),
        "versions": last,
    }


def link_rate(folder, megabytes):
    content, street = random.Random(0).randbytes(megabytes * 10**6), {}
    folder.mkdir()
    with (
        closing(Neighbour(street, folder / "a")) as one,
        closing(Neighbour(street, folder / "b")) as other,
    ):
        other.has(content)
        one.node.measure(1, [other.id], lambda: None)
        started = time.monotonic()
        assert one.fetch(content, other) == content
        return round(megabytes / (time.monotonic() - started), 1)


def rates(workloads, scratch):
    recipe = variant(workloads / "medium.toml", scratch, method={"lease_steps": 2_000})
    with closing(Site(scratch / "rates")) as site:
        running(site, site.start().client(), recipe)
        for name in ("ada", "bo"):
            site.agent(site.link(name, direct=True))
        for name in ("ada", "bo"):
            wait_for(lambda name=name: "first step" in log_of(site, name), "training")
        figures = {"link_mb_per_second": link_rate(scratch / "shortcut", 200)}
        with mock.patch.object(handshake, "try_shortcut", no_shortcut):
            return figures | {"webrtc_mb_per_second": link_rate(scratch / "webrtc", 20)}


def measure(workloads, scratch):
    figures = {}
    for part in (rates, sharing):
        name = f"peers-{part.__name__}"
        figures |= report.kept_for_this_code(name, lambda part=part: part(workloads, scratch))
    return figures


if __name__ == "__main__":
    report.main(measure)
