"""Generated text on four subjects."""

import io
import random

from barnraise_web.projects.datasets import services as datasets
from tests.samples import prose


def _lines(make, seed):
    draws = random.Random(seed)
    return "".join(make(draws) + "\n" for _ in range(700))[:12_000]


def _sum(draws):
    a, b = draws.randrange(100), draws.randrange(100)
    return f"{a} + {b} = {a + b}; {b} * 2 = {2 * b}"


def text_on(subject, seed=0):
    return {
        "barns": prose(12_000, seed),
        "sums": _lines(_sum, seed),
        "genes": _lines(lambda draws: "".join(draws.choices("ACGT", k=30)), seed),
        "morse": _lines(lambda draws: "".join(draws.choices(["._", "__", "|", ".."], k=16)), seed),
    }[subject]


SUBJECTS = ("barns", "sums", "genes", "morse")


def upload(project, *subjects):
    for subject in subjects:
        content = io.BytesIO(text_on(subject).encode())
        datasets.add_file(project.owner, project, f"{subject}.txt", content)
    return [f"{subject}.txt" for subject in subjects]


SUMS, GENES, BARNS = (text_on(subject, seed=1)[:40] for subject in ("sums", "genes", "barns"))
