"""Split training and serving, by real agents. docs/benchmarks.md gives the method.

PIPELINE_PARTS names some of the parts, with commas.
"""

import os
import signal
import sys
import time
from contextlib import ExitStack, closing
from itertools import pairwise

import psutil
from transformers import AutoModelForCausalLM, AutoTokenizer

from barnraise.coordination.stage_memory import StageLoad
from tests.benchmarks import finetune, report
from tests.benchmarks.recipes import variant
from tests.e2e import splitting
from tests.e2e.processes import Site, wait_for
from tests.e2e.splitting import memory_for_half, running, small_agent, small_agents
from tests.peers import distance
from tests.peers.networks import SITE_HOST, Internet, why_not_here

MEGABITS, ROUND_TRIP_SECONDS = 50, 0.05
UNAUDITED = {"audits": False}
_PATIENCE_SECONDS = 3_600
_QUESTION = [{"role": "user", "content": "Explain to a child how a barn is raised."}]


def gap(workloads, scratch):
    """The same leases, by a pipeline of two and by one device."""
    tables = {"training": {"tokens": 614_400}, "trust": UNAUDITED}
    tables["method"] = {"lease_steps": 20, "overlap": False}
    recipe, losses = variant(workloads / "small.toml", scratch, **tables), []
    with closing(Site(scratch / "split")) as split, closing(Site(scratch / "whole")) as whole:
        clients = [site.start().client() for site in (split, whole)]
        (_, plan), _ = (
            running(*pair, recipe) for pair in zip((split, whole), clients, strict=True)
        )
        small_agents(split, 2, memory_for_half(StageLoad.training(plan)))
        whole.agent(whole.link("large"))
        for client in clients:
            wait_for(lambda c=client: c.run(1).state == "finished", "the end", _PATIENCE_SECONDS, 1)
            losses.append(client.run(1).evaluation.loss)
    return {
        "pipeline_gap": round(losses[0] / losses[1] - 1, 4),
        "split_loss": round(losses[0], 4),
        "whole_loss": round(losses[1], 4),
    }


def step_seconds(workloads, folder, far, batch):
    """By the site's clock, from one version to the next. The site itself is near both devices."""
    folder.mkdir()
    tables = {"training": {"batch": batch, "tokens": batch * 10**6}, "trust": UNAUDITED}
    recipe = variant(workloads / "medium.toml", folder, method={"lease_steps": 8}, **tables)
    hosts, url = {"ada": 1, "bo": 2}, f"http://{SITE_HOST}:8000"
    with closing(Internet()) as internet, internet.inside("net"), ExitStack() as stack:
        (site := stack.enter_context(closing(Site(folder)))).port = 8000
        client = site.start("--host", "0.0.0.0", "--public-url", url).client()
        run, plan = running(site, client, recipe)
        for name, number in hosts.items():
            internet.add_host(name, number)
        if far:
            stack.callback(distance.join(internet, hosts, MEGABITS, ROUND_TRIP_SECONDS).kill)
        for name in hosts:
            with internet.inside(name):
                small_agent(site, name, memory_for_half(StageLoad.training(plan)), url)
        wait_for(lambda: client.run(run).version >= 5, "five rounds", _PATIENCE_SECONDS, 1)
        [(seconds, steps)] = site.rows(
            "select 86400 * (julianday(max(created_at)) - julianday(min(created_at))), "
            "max(steps) - min(steps) from runs_version where number >= 1"
        )
        [(round_trip,)] = site.rows(
            "select max(offer_data ->> '$.links[0].round_trip_seconds') from runs_placement"
        )
    assert not far or round_trip >= ROUND_TRIP_SECONDS, "the pipeline has gone round the slow line"
    return seconds / steps


def speed(workloads, scratch):
    if reason := why_not_here():
        sys.exit(reason)
    figures = {}
    for batch, key in ((8, "wan_vs_loopback_at_batch_8"), (128, "wan_vs_loopback")):
        near, far = (step_seconds(workloads, scratch / f"{batch}{f}", f, batch) for f in (0, 1))
        figures |= {key: round(near / far, 2), f"step_seconds_at_batch_{batch}": round(near, 2)}
    return figures


def recovery(workloads, scratch):
    """Time the pipeline's next step after a kill, and after a machine falls silent."""
    tables = {"method": {"lease_steps": 60}, "trust": UNAUDITED}
    recipe, seconds = variant(workloads / "medium.toml", scratch, **tables), {}
    with closing(Site(scratch / "recovery")) as site:
        _, plan = running(site, site.start().client(), recipe)
        agents = small_agents(site, 4, memory_for_half(StageLoad.training(plan)))
        out = "select count(*) from runs_hand, runs_lease l on l.id = lease_id and state = 'issued'"
        wait_for(lambda: site.rows(out) == [(4,)], "a lease for all four", _PATIENCE_SECONDS)
        (conductor, survivor), (other, _) = splitting.stages_now(site)
        for name, how in ((conductor, signal.SIGKILL), (other, signal.SIGSTOP)):
            splitting.wait_for_a_step(site, survivor)
            agent = psutil.Process(agents[name].popen.pid)
            family, started = [agent, *agent.children()], time.monotonic()
            for process in family:
                process.send_signal(how)
            for _ in range(2):  # The first may have been all but done.
                splitting.wait_for_a_step(site, survivor)
            seconds[how] = round(time.monotonic() - started, 1)
            for process in family * (how == signal.SIGSTOP):
                process.kill()
    return {"recovery_seconds": max(seconds.values()), "after_a_kill": seconds[signal.SIGKILL]}


def serving(workloads, scratch):
    data = workloads.parent / "data" / "rasbt-instruction-data.json"
    recipe = finetune.write_recipe(finetune.MODEL, data, scratch / "served.toml")
    tokenizer = AutoTokenizer.from_pretrained(finetune.MODEL)
    prompt = tokenizer.apply_chat_template(
        _QUESTION, add_generation_prompt=True, return_tensors="pt"
    )
    model = AutoModelForCausalLM.from_pretrained(finetune.MODEL, dtype="float32")
    written = model.generate(**prompt, do_sample=False, max_new_tokens=48)
    expected = tokenizer.decode(written[0, prompt.input_ids.shape[1] :], skip_special_tokens=True)
    with closing(Site(scratch / "serving", BARNRAISE_ANSWERS_CHECKED=1)) as site:
        run, plan = running(site, client := site.start().client(), recipe)
        client.cancel(run)  # Its version 0 is the model as it was published.
        name, caller = (
            client.serve(run, 0, compressed=False).model,
            splitting.caller_for(site, "ada"),
        )
        splitting.grant_credit(site, "ada", 10**7)
        agents = small_agents(site, 3, memory_for_half(StageLoad(plan.blueprint, plan.context)))
        ready = "select count(*) from runs_placement where offer_data ->> 'key' is not null"
        wait_for(lambda: site.rows(ready) == [(3,)], "three hosts", _PATIENCE_SECONDS, 1)
        wait_for(lambda: not client.service(run).waiting_for, "the model")
        asked = {"model": name, "messages": _QUESTION, "temperature": 0, "max_tokens": 48}
        started = time.monotonic()
        whole = caller.chat.completions.create(**asked)
        rate = whole.usage.completion_tokens / (time.monotonic() - started)
        pieces, times = [], []
        for chunk in caller.chat.completions.create(**asked, stream=True):
            pieces.append(chunk.choices[0].delta.content)
            times.append(time.monotonic())
            if len(pieces) == 3:
                doubled = next(stage for stage in splitting.stages_now(site) if len(stage) > 1)
                agents[next(n for n in splitting.hosts_at_work(site) if n in doubled)].kill()
        paid = "select count(*), max(chains) from serving_answer where state = 'paid'"
        wait_for(lambda: site.rows(paid)[0][0] == 2, "both checks")
        return {
            "same_answer": whole.choices[0].message.content == expected,
            "same_answer_after_a_kill": "".join(pieces) == expected and site.rows(paid)[0][1] > 1,
            "checks_passed": not site.rows("select 1 from serving_strike"),
            "served_tokens_per_second": round(rate, 1),
            "longest_pause_seconds": round(max(b - a for a, b in pairwise(times)), 1),
        }


def measure(workloads, scratch):
    os.environ["no_proxy"] = f"{os.environ.get('no_proxy', '')},{SITE_HOST}"
    parts, figures = {part.__name__: part for part in (gap, speed, recovery, serving)}, {}
    for name in os.environ.get("PIPELINE_PARTS", ",".join(parts)).split(","):
        figures |= report.kept_for_this_code(
            f"pipeline-{name}", lambda name=name: parts[name](workloads, scratch)
        )
    return figures


if __name__ == "__main__":
    report.main(measure)
