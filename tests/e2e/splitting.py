"""Real agents that are too small for a model. Benchmarks use this too."""

import re

import httpx
import openai
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from barnraise.agent.settings_file import change_settings
from barnraise.coordination.memory import RUNTIME_BYTES
from barnraise.protocol.preferences import GB
from tests.e2e.processes import wait_for


def running(site, client, recipe):
    """The run's id, and its plan."""
    run = client.submit(recipe).id
    wait_for(lambda: client.run(run).state != "preparing", "the run to start", 1_800)
    assert client.run(run).state == "running", client.run(run).status

    return run, client.run(run).plan


def memory_for_half(load, spare_layers=0):
    """Enough for either half of the layers, and not for all."""
    half, layers = load.layers // 2, load.layers
    halves = (0, half + spare_layers), (half - spare_layers, layers)
    memory = max(load.least_bytes(*span) for span in halves) + 1_000
    assert memory < load.least_bytes(0, layers)
    return memory


def small_agent(site, name, memory_bytes, url=None):
    """It may give a model only that much memory."""
    home = site.link(name, url, direct=True)
    change_settings(home / "settings.toml", {"memory_gb": (RUNTIME_BYTES + memory_bytes) / GB})
    return site.agent(home)


def small_agents(site, count, memory_bytes):
    """By their devices' names."""
    return {f"small{n}": small_agent(site, f"small{n}", memory_bytes) for n in range(count)}


def grant_credit(site, name, millicredits):
    site.rows(
        "insert into credit_wallet (account_id, millicredits) "
        "select id, ? from accounts_user where username = ?",
        millicredits,
        name,
    )


def caller_for(site, name):
    http = httpx.Client(trust_env=False, timeout=600)
    return openai.OpenAI(base_url=f"{site.url}/v1", api_key=site.account(name), http_client=http)


def greedy_answer(folder, prompt, tokens):
    """What `transformers` writes with a downloaded model of bytes."""
    model, given = AutoModelForCausalLM.from_pretrained(folder), list(prompt.encode())
    written = model.generate(torch.tensor([given]), do_sample=False, max_new_tokens=tokens)
    return AutoTokenizer.from_pretrained(folder).decode(written[0, len(given) :])


def hosts_at_work(site):
    """The names of those in the chain of the answer that is being written, in order."""
    rows = site.rows(
        "select name from serving_answer a, json_each(a.path), accounts_device d "
        "where state = 'writing' and replace(value ->> 0, '-', '') = d.id order by key"
    )
    return [name for (name,) in rows]


def stages_now(site):
    """The names of each stage's devices."""
    rows = site.rows(
        "select stage, name from runs_placement join accounts_device on id = device_id "
        "where stage is not null order by stage, name"
    )
    return [[name for its, name in rows if its == stage] for stage in sorted({s for s, _ in rows})]


def log_of(site, name):
    return path.read_text() if (path := site.folder / name / "agent.log").exists() else ""


def steps_logged(site, name):
    return len(re.findall("Took step [1-9]", log_of(site, name)))


def wait_for_a_step(site, name):
    before = steps_logged(site, name)
    wait_for(lambda: steps_logged(site, name) > before, f"a step by {name}", every=0.01)
