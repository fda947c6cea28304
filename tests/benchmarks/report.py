"""What every benchmark does around its measurement."""

import hashlib
import json
import sys
import tempfile
from functools import cache
from pathlib import Path

import torch

import barnraise
import barnraise_web

KEPT = Path(".bench")


def main(measure):
    """Print what `measure(workloads, scratch)` returns, as a table and then as JSON."""
    torch.set_num_threads(1)
    workloads = Path(sys.argv[1])
    if not (workloads / "small.toml").is_file():
        sys.exit(f"There is no small.toml in {workloads}. Name the recipes with WORKLOADS=DIR.")
    with tempfile.TemporaryDirectory() as scratch:
        figures = measure(workloads, Path(scratch))
    for name, value in figures.items():
        print(f"{name:<28}{value!s:>10}")
    print(json.dumps(figures))


def is_kept(name):
    return (KEPT / f"{name}.json").exists()


def kept(name, compute):
    """A result that is computed once, and kept in .bench/. `name` must say all that decides it."""
    path = KEPT / f"{name}.json"
    if not is_kept(name):
        KEPT.mkdir(exist_ok=True)
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def kept_for_this_code(name, compute):
    return kept(f"{name}-{source_digest('', Path(barnraise_web.__file__).parent)[:12]}", compute)


@cache
def source_digest(*folders):
    package = Path(barnraise.__file__).parent
    files = sorted(file for folder in folders for file in (package / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
