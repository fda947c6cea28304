"""Real agents that are too small for a model. Benchmarks use this too."""

import re

from barnraise.agent.settings_file import change_settings
from barnraise.coordination.memory import RUNTIME_BYTES
from barnraise.protocol.preferences import GB
from tests.e2e.processes import wait_for


def small_agents(site, count, memory_bytes, first=0):
    """By their devices' names. Each may give a model only that much memory."""
    agents = {}
    for name in (f"small{number}" for number in range(first, first + count)):
        home = site.link(name)
        change_settings(home / "settings.toml", {"memory_gb": (RUNTIME_BYTES + memory_bytes) / GB})
        agents[name] = site.agent(home)
    return agents


def stages_now(site):
    """The names of each stage's devices."""
    rows = site.rows(
        "select stage, name from runs_placement join accounts_device on id = device_id "
        "where stage is not null order by stage, name"
    )
    return [[name for its, name in rows if its == stage] for stage in sorted({s for s, _ in rows})]


def log_of(site, name):
    return (site.folder / name / "agent.log").read_text()


def steps_logged(site, name):
    return len(re.findall("Took step [1-9]", log_of(site, name)))


def wait_for_a_step(site, name):
    before = steps_logged(site, name)
    wait_for(lambda: steps_logged(site, name) > before, f"a step by {name}", every=0.01)
