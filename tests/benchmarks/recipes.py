"""A workload as an open run, with some of its keys changed."""

import tomllib

from tests.samples import as_toml


def variant(workload, folder, **tables):
    table = tomllib.loads(workload.read_text())
    table["data"]["files"] = [str((workload.parent / f).resolve()) for f in table["data"]["files"]]
    table["trust"] = table.get("trust", {}) | {"access": "open"}
    table |= {name: table.get(name, {}) | keys for name, keys in tables.items()}
    (path := folder / workload.name).write_text(as_toml(table))
    return path
