"""Real training on production's services, while its parts are killed at seeded moments."""

import os
import random
import re
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count
from types import SimpleNamespace

import httpx
import psycopg

from barnraise.client import BarnraiseError, Client
from barnraise.models.tensor_files import TensorFile
from barnraise.models.weights import apply_patch, weights_hash
from barnraise_web.config.backends import redis_prefix
from tests.e2e.books import uploads_of
from tests.e2e.processes import wait_for
from tests.e2e.relay import Relay
from tests.production import services
from tests.production.cluster import Cluster, is_up
from tests.samples import STEP_TOKENS, write_recipe

KINDS = ("web", "worker", "beat", "redis", "postgres", "storage", "agent", "volume")
KINDS += ("coordinator", "answers")
_LEASE_STEPS = 10
_SPARE_STEPS = 200
_MOST_AT_ONCE = 3
_TAKEOVER_SECONDS = 7
_LONGEST_OUTAGE_SECONDS = 3


class Balancer(Relay):
    """As a proxy would, it spreads connections over the web processes that are up."""

    def __init__(self, ports):
        self._ports, self._turns = ports, count()
        super().__init__(ports[0])

    def choose_port(self):
        first = next(self._turns) % len(self._ports)
        ports = self._ports[first:] + self._ports[:first]
        return next(filter(services.is_listening, ports), ports[0])


@contextmanager
def small_volume(folder):
    """Whether one could be mounted there, which takes root."""
    folder.mkdir(parents=True)
    mount = ["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", folder]
    is_mounted = os.geteuid() == 0 and not subprocess.run(mount, capture_output=True).returncode
    try:
        yield is_mounted
    finally:
        if is_mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


class Chaos:
    def __init__(self, folder, seed, webs, workers, agents):
        self.folder, self.draw = folder, random.Random(seed)
        self.sizes, self.agent_count = {"webs": webs, "workers": [""] * workers}, agents
        self.faults, self.seen, self.ended_unasked = Counter(), defaultdict(set), 0

    def play(self, faults):
        """Every kind comes once before any comes again. Returns the figures."""
        with ExitStack() as stack:
            self._set_up(stack)
            while (left := faults - self.faults.total()) > 0:
                kinds = self.draw.sample(self.kinds, len(self.kinds))[:left]
                while kinds:
                    size = self.draw.randint(1, _MOST_AT_ONCE)
                    self._strike(kinds[:size])
                    kinds = kinds[size:]
            self._wait(
                lambda: self._rows("select 1 from runs_run where ended_at is not null"), "the end"
            )
            self._wait(lambda: not self._rows("select 1 from infra_job", otherwise=True), "jobs")
            return self._figures()

    def _set_up(self, stack):
        self.services = stack.enter_context(services.running())
        self.volume = self.folder / "volume"
        can_fill = stack.enter_context(small_volume(self.volume))
        self.kinds = [kind for kind in KINDS if kind != "volume" or can_fill]
        site = Cluster(
            self.folder,
            self.services.addresses,
            **self.sizes,
            BARNRAISE_MERGE_SLICE_MB=0.04,
            BARNRAISE_HEARTBEAT_SECONDS=1,
        )
        site.data_root = self.volume
        self.site = stack.enter_context(closing(site)).start()
        site.url = stack.enter_context(closing(Balancer(site.ports))).url
        self.client = stack.enter_context(Client(site.url, site.account("scientist", admin=True)))
        recipe = write_recipe(
            self.folder, steps=2 * _SPARE_STEPS, method={"lease_steps": _LEASE_STEPS}
        )
        self.run = self.client.submit(recipe)
        homes = [site.link(f"volunteer-{number}") for number in range(self.agent_count)]
        self.agents = {home: site.agent(home) for home in homes}
        self.client.preview(self.run.id)
        self._carries_on()

    def _strike(self, kinds):
        """These overlap. The run must then go on, before the next come."""
        self._keep_budget()
        with ExitStack() as outages:
            for kind in sorted(kinds, key=lambda kind: kind != "worker"):  # It needs a merge.
                outages.enter_context(getattr(self, f"_without_{kind}")())
                self.faults[kind] += 1
                time.sleep(self.draw.random())
            time.sleep(self.draw.uniform(0, _LONGEST_OUTAGE_SECONDS))
        began = time.monotonic()
        for service in self.services.all:
            service.wait()
        self._carries_on()
        self._wait(lambda: all(map(is_up, self.site.ports)), "the web processes")
        print(f"{self.faults.total()}: {kinds}, {time.monotonic() - began:.0f} s", file=sys.stderr)

    @contextmanager
    def _without_process(self, names):
        names = [name for name in names if self.site.running[name].popen.poll() is None]
        for name in names:
            self.site.running[name].kill()
        yield
        for name in names:
            self.site.launch(name)

    def _named(self, role):
        return [name for name in self.site.roles if name.startswith(role)]

    def _without_web(self):
        return self._without_process([self.draw.choice(self._named("web"))])

    def _coordinator(self):
        """The web process that owns the run, or any if none does just now."""
        os.environ.setdefault("DJANGO_SETTINGS_MODULE", "tests.settings")  # For the benchmark.
        from barnraise_web.infra.exchange import Exchange

        variables = self.site.environment
        prefix = redis_prefix(SimpleNamespace(database_url=variables["BARNRAISE_DATABASE_URL"]))
        name = Exchange(variables["BARNRAISE_REDIS_URL"], prefix).owner_of(self.run.id)
        webs = {str(self.site.running[web].popen.pid): web for web in self._named("web")}
        return webs.get(name.rpartition(":")[2]) or self._named("web")[0]

    def _without_coordinator(self):
        return self._without_process([self._coordinator()])

    @contextmanager
    def _without_answers(self):
        """The run's owner freezes until another has taken over, and wakes with a stale engine."""
        process = self.site.running[self._coordinator()].popen
        process.send_signal(signal.SIGSTOP)
        time.sleep(_TAKEOVER_SECONDS)
        yield
        process.send_signal(signal.SIGCONT)

    def _without_beat(self):
        return self._without_process(["beat"])

    def _without_worker(self):
        """All, in mid-merge, as nothing tells which of them has it."""
        claimed = "select 1 from infra_job where task like 'merge%' and not_before > now() + '2 s'"
        wait_for(lambda: self._rows(claimed), "a merge", every=0.005)
        return self._without_process(self._named("worker"))

    @contextmanager
    def _without_service(self, service):
        service.kill()
        yield
        service.start(wait=False)

    def _without_redis(self):
        return self._without_service(self.services.redis)

    def _without_postgres(self):
        return self._without_service(self.services.postgres)

    def _without_storage(self):
        return self._without_service(self.services.storage)

    @contextmanager
    def _without_agent(self):
        self.agents[home := self.draw.choice(sorted(self.agents))].kill()
        yield
        self.agents[home] = self.site.agent(home)

    @contextmanager
    def _without_volume(self):
        with suppress(OSError), (self.volume / "filler").open("wb", buffering=0) as file:
            while True:
                file.write(bytes(2**20))
        yield
        (self.volume / "filler").unlink()

    def _keep_budget(self):
        """So that the run outlasts the faults, however fast the machine is."""

        def has_spare():
            with suppress(BarnraiseError):
                run = self.client.run(self.run.id)
                if run.plan.tokens - run.tokens >= _SPARE_STEPS * STEP_TOKENS:
                    return True
                self.client.extend(run.id, _SPARE_STEPS * STEP_TOKENS)
            return False

        self._wait(has_spare, "more budget")

    def _carries_on(self):
        def newest():
            for number, digest in self._rows("select number, hash from runs_version"):
                self.seen[number].add(digest)
            return max(self.seen, default=0)

        goal = newest() + 2
        self._wait(lambda: newest() >= goal or self._keep_budget(), "new versions")

    def _wait(self, condition, what):
        """Like a supervisor, it starts again a process that could not start without a service."""

        def supervised():
            for name, process in self.site.running.items():
                if process.popen.poll() is not None:
                    self.ended_unasked += "Barnraise " in process.output[:200]
                    self.site.launch(name)
            assert all(agent.popen.poll() is None for agent in self.agents.values())
            return condition()

        wait_for(supervised, what, every=0.3)

    def _rows(self, query, otherwise=()):
        try:
            return self.site.rows(query)
        except psycopg.OperationalError:
            return otherwise

    def _figures(self):
        rows, run = self.site.rows, self.client.run(self.run.id)
        versions = dict(rows("select number, hash from runs_version"))
        for home in self.agents:
            log = (home / "agent.log").read_text()
            for number, digest in re.findall(r"Holding version (\d+) of run \d+: (\w+)", log):
                self.seen[int(number)].add(digest)
        paid = Counter(
            lease.hex for (lease,) in rows("select lease from credit_award where kind = 'lease'")
        )
        finished = set().union(*map(uploads_of, self.agents))
        ((merged,),) = rows("select sum(steps) from runs_update where state = 'merged'")
        ((ledger, balances),) = rows(
            "select (select sum(millicredits) from credit_ledgerentry), "
            "(select sum(millicredits) from credit_balance)"
        )
        surplus = run.tokens // STEP_TOKENS - merged
        return {
            "faults": self.faults.total(),
            "lost": len(finished - set(paid)) + len(set(self.seen) - set(versions)) + (surplus < 0),
            "doubled": paid.total() - len(paid) + (surplus > 0) + (ledger != balances),
            "forked": sum(len(seen | {versions.get(n)}) > 1 for n, seen in self.seen.items()),
            "state": str(run.state),
            "patches_give_the_hash": self._replayed_hash() == versions[run.version],
            "verdicts": rows("select count(*) from trust_verdict")[0][0],
            "processes_that_ended": self.ended_unasked,
            "versions": len(versions),
            "updates": len(finished),
            "kinds": dict(self.faults),
        }

    def _replayed_hash(self):
        def fetched(blob):
            address = f"{self.site.url}/api/v1/runs/{self.run.id}/blobs/{blob}/"
            response = httpx.get(address, follow_redirects=True, trust_env=False, timeout=60)
            (self.folder / "blob").write_bytes(response.raise_for_status().content)
            return self.folder / "blob"

        weights = None
        for patch, whole in self.site.rows(
            "select patch_hash, weights_hash from runs_version order by number"
        ):
            if patch:
                apply_patch(weights, fetched(patch))
            else:
                weights = dict(TensorFile(fetched(whole)))
        return weights_hash(weights)
