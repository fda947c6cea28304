"""Other programs that people take models to. `make elsewhere` installs them."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from tests.e2e.processes import wait_for
from tests.exports import asking

FOLDER = Path(os.environ.get("ELSEWHERE", Path(__file__).parents[2] / ".venv/elsewhere"))
OLD_TRANSFORMERS, LLAMA_SERVER = FOLDER / "transformers-4", FOLDER / "llama.cpp/bin/llama-server"


def require(program):
    if not program.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("See `make elsewhere`.")


def ask_old_transformers(tasks):
    require(OLD_TRANSFORMERS)
    done = subprocess.run(
        [sys.executable, "-P", asking.__file__],
        input=json.dumps(tasks, default=str),
        env=os.environ | {"PYTHONPATH": str(OLD_TRANSFORMERS), "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3_000:]
    results = json.loads(done.stdout)
    assert all(result.get("version", "4.57").startswith("4.57") for result in results)
    return results


class LlamaCpp:
    def __init__(self, http):
        self._http = http

    def _post(self, route, **body):
        response = self._http.post(route, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def tokens_of(self, text):
        return self._post("/tokenize", content=text, add_special=True)["tokens"]

    def prompt(self, turns, **options):
        return self.tokens_of(self._post("/apply-template", messages=turns, **options)["prompt"])

    def chances(self, prompt):
        """The logarithms of the likeliest next tokens' chances."""
        options = {"n_predict": 1, "n_probs": 10, "temperature": 0, "cache_prompt": False}
        # Half of a character would be held back, and its chances with it.
        result = self._post("/completion", prompt=prompt, grammar='root ::= "a"', **options)
        [drawn] = result["completion_probabilities"]
        return {each["id"]: each["logprob"] for each in drawn["top_logprobs"]}

    def answer(self, turns, tokens=40):
        body = {"messages": turns, "temperature": 0, "max_tokens": tokens}
        [choice] = self._post("/v1/chat/completions", **body)["choices"]
        stopped = choice["finish_reason"] == "stop"
        return {"answer": choice["message"]["content"].strip(), "stopped": stopped}


@contextmanager
def llama_cpp(model):
    require(LLAMA_SERVER)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --threads 1 --ctx-size 2048 --parallel 1 --offline"
    with (log := model.with_suffix(".log")).open("wb") as file:
        command = [LLAMA_SERVER, "--model", model, "--jinja", *options.split()]
        server = subprocess.Popen(command, stdout=file, stderr=file)

    def is_ready():
        assert server.poll() is None, log.read_text(errors="replace")[-3_000:]
        with suppress(httpx.TransportError):
            return http.get("/health").status_code == 200

    try:
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False
        ) as http:
            wait_for(is_ready, "llama.cpp")
            yield LlamaCpp(http)
    finally:
        server.kill()
        server.wait()
