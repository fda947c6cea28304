"""Tiny bases and their fine-tunes, made on this machine with no site."""

import json
from contextlib import contextmanager

import torch
from safetensors.torch import load_file, save_file

from barnraise.protocol.recipe import parse_recipe
from barnraise.simulation import running
from tests import bases
from tests.samples import as_json_lines, questions

QUESTION = "Who mends the red gate? The smith?"
TURNS = [{"role": "user", "content": QUESTION}]


def edit(path, **keys):
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def base_that_never_chatted(folder, family="llama", dtype=torch.float32, **options):
    """It ends with <s>. Its template's markers have rows that are all alike, as spare tokens do."""
    bases.save_language_model(folder, family, dtype, **options)
    start = json.loads((folder / "config.json").read_text())["bos_token_id"]
    for name in ("config.json", "generation_config.json"):
        edit(folder / name, eos_token_id=start)
    edit(folder / "tokenizer_config.json", eos_token="<s>")
    weights = load_file(folder / "model.safetensors")
    for table in weights.values():
        if table.shape == (352, 32):
            table[start + 1 :] = table[-1].clone()
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


@contextmanager
def learner_of(folder, model, lines=None, **data):
    (folder / "chats.jsonl").write_text(lines or as_json_lines(questions(120)))
    data = {"files": str(folder / "chats.jsonl"), "context": 96} | data
    with running.prepared(parse_recipe({"model": model, "data": data})) as learner:
        yield learner


def exported(learner, folder):
    folder.mkdir()
    running.export(learner, folder)
    return folder


@torch.no_grad()
def chances_after(learner, prompt):
    return learner.model(input_ids=torch.tensor([prompt])).logits[0, -1].log_softmax(0)
