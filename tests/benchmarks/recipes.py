"""A workload as an open run, with some of its keys changed."""

import tomllib

from tests.samples import as_toml

TEXTS = ("tinyshakespeare.txt", "kjv.txt", "wikitext2-valid.txt", "gsm8k-test.jsonl")
_TEXT_CHARACTERS = 300_000


def variant(workload, folder, **tables):
    table = tomllib.loads(workload.read_text())
    table["data"]["files"] = [str((workload.parent / f).resolve()) for f in table["data"]["files"]]
    table["trust"] = table.get("trust", {}) | {"access": "open"}
    table |= {name: table.get(name, {}) | keys for name, keys in tables.items()}
    (path := folder / workload.name).write_text(as_toml(table))
    return path


def on_texts(workloads, folder, width, layers, batch, steps):
    """A shorter `small` on the start of each text. All are read as plain text."""
    small = tomllib.loads((workload := workloads / "small.toml").read_text())
    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": layers}
    recipes = []
    for name in TEXTS:
        (place := folder / name).mkdir(parents=True)
        text = (workloads.parent / "data" / name).read_text()[:_TEXT_CHARACTERS]
        (path := (place / name).with_suffix(".txt")).write_text(text)
        tables = {
            "model": {"config": small["model"]["config"] | sizes},
            "data": {"files": [str(path)]},
            "training": {"batch": batch, "tokens": steps * batch * small["data"]["context"]},
        }
        recipes.append(variant(workload, place, **tables))
    return recipes
