"""Whether a model gives one greedy answer, and stops, wherever it is taken.

A real site and a real agent train each model. It is then asked in the playground, and its exports
in transformers 5, transformers 4.57 and llama.cpp.
"""

import re
import sys
from contextlib import closing

import httpx

from tests.benchmarks import report
from tests.e2e.processes import Site, barnraise, wait_for
from tests.exports import asking, elsewhere
from tests.samples import as_json_lines, as_toml, questions

TUNED = {
    "model": {"pretrained": "HuggingFaceTB/SmolLM2-135M-Instruct", "lora": True},
    "training": {"tokens": 3_000, "batch": 2},
}
SCRATCH = {"model": {"size": "tiny"}, "training": {"tokens": 120_000}}
_ASKED = [question for question, _ in questions(5, seed=7)]


def measure(workloads, scratch):
    return compare({"tuned": TUNED, "scratch": SCRATCH}, scratch)


def compare(recipes, folder):
    (folder / "chats.jsonl").write_text(as_json_lines(questions(300)))
    figures = {}
    with closing(Site(folder)) as site:
        token, desk = site.start().account("scientist", admin=True), folder / "desk"
        barnraise("login", site.url, "--token", token, home=desk)
        site.agent(site.link("volunteer"))
        for run, (name, tables) in enumerate(recipes.items(), 1):
            shared = {
                "data": {"files": "chats.jsonl"},
                "trust": {"access": "open", "audits": False},
            }
            (recipe := folder / f"{name}.toml").write_text(as_toml(shared | tables))
            barnraise("submit", recipe, home=desk)
            barnraise("watch", run, home=desk)
            barnraise("export", run, plain := folder / name, home=desk)
            barnraise("verify", plain, home=desk)
            barnraise("export", run, gguf := folder / f"{name}-gguf", "--format", "gguf", home=desk)
            shown = [_in_the_playground(site, run, question) for question in _ASKED]
            figures |= _figures(name, shown, _elsewhere(plain, gguf / "model.gguf"))
    return figures


def _in_the_playground(site, run, question):
    with httpx.Client(base_url=site.url, timeout=300, trust_env=False) as http:
        page = f"/runs/{run}/model/"
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', http.get(page).text)[1]
        fields = {"csrfmiddlewaretoken": token, "prompt": question, "temperature": 0}
        key = http.post(page, data=fields).headers["Location"].rpartition("=")[2].replace("-", "")
    query = "select answer from runs_question where answered and id = ?"
    return wait_for(lambda: site.rows(query, key), "the playground")[0][0].strip()


def _elsewhere(folder, gguf):
    """Each program loads the model in the precision in which it came."""
    chats = [[{"role": "user", "content": question}] for question in _ASKED]
    tasks = [{"folder": folder, "turns": turns, "dtype": "auto"} for turns in chats]
    with elsewhere.llama_cpp(gguf) as server:
        answers = {"llama.cpp": [server.answer(turns) for turns in chats]}
    answers["transformers 5"] = [asking.result_of(**task) for task in tasks]
    answers["transformers 4.57"] = elsewhere.ask_old_transformers(tasks)
    return answers


def _figures(name, shown, answers):
    pairs = []
    for program, results in answers.items():
        for expected, result in zip(shown, results, strict=True):
            pairs.append((result["answer"] == expected, result["stopped"]))
            if not all(pairs[-1]):
                print(f"{name}, {program}: {result['answer']!r} for {expected!r}", file=sys.stderr)
    same, stopped = (sum(column) / len(pairs) for column in zip(*pairs, strict=True))
    return {f"{name}_same": same, f"{name}_stopped": stopped, f"{name}_answer": shown[0]}


if __name__ == "__main__":
    report.main(measure)
