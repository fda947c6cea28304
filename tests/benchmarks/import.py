"""Memory and speed of turning JSON Lines into shards, with a pretrained model's tokenizer."""

import json
import multiprocessing
import re
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path

from barnraise.data.chats import ChatTemplate
from barnraise.data.corpus import build_corpus
from barnraise.data.reading import read_records
from barnraise.data.records import Chat, Source
from barnraise.data.tokenizing import load_tokenizer
from barnraise.protocol.recipe import parse_recipe

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL_BYTES, LARGE_BYTES = 10**8, 10**9
BARE_BATCH = 1_000


def write_lines(path, pairs, size, chats):
    """Numbered, so that no two records are the same."""
    with path.open("w") as file:
        for number, (question, answer) in enumerate(cycle(pairs)):
            row = {"question": f"{number}. {question}", "answer": answer}
            file.write(json.dumps(row if chats else {"text": "\n".join(row.values())}) + "\n")
            if number % 1_000 == 0 and file.tell() >= size:
                break
    return Source(path.name, path)


def import_source(recipe, source, start, folder):
    """What the site's child process does. Returns its seconds and its peak in MB."""
    started = time.perf_counter()
    folder.mkdir()
    build_corpus(recipe, [source], start, folder)
    seconds = time.perf_counter() - started
    shutil.rmtree(folder)
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return seconds, int(peak[1]) * 1_024 / 1e6


def bare_seconds(source, start):
    """The tokenizer's fastest call alone, on texts that are already read and rendered."""
    tokenizer = load_tokenizer(start.files["tokenizer.json"])
    template = ChatTemplate(start.voice.template, start.voice.special_tokens)
    records = read_records(source)
    texts = (template.render(r)[0].text if isinstance(r, Chat) else r.text for r in records)
    seconds = 0
    while batch := list(islice(texts, BARE_BATCH)):
        started = time.perf_counter()
        assert all(encoding.ids for encoding in tokenizer.encode_batch_fast(batch))
        seconds += time.perf_counter() - started
    return seconds


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def measure(workloads, scratch):
    from barnraise.models.local import import_locally  # The processes apart must not load torch.

    recipe = parse_recipe({"model": {"pretrained": MODEL}, "data": {"files": "data.jsonl"}})
    start, path, out = (
        import_locally(recipe.model, scratch),
        scratch / "data.jsonl",
        scratch / "out",
    )
    rows = (workloads.parent / "data" / "gsm8k-test.jsonl").read_text().splitlines()
    pairs = [(row["question"], row["answer"]) for row in map(json.loads, rows)]
    figures = {}
    for shape in ("text", "chats"):
        source = write_lines(path, pairs, SMALL_BYTES, shape == "chats")
        seconds, peak = apart(import_source, recipe, source, start, out)
        figures[f"{shape}_vs_tokenizer"] = round(apart(bare_seconds, source, start) / seconds, 2)
        figures[f"{shape}_mb_a_second"] = round(SMALL_BYTES / 1e6 / seconds, 1)
    _, large = apart(import_source, recipe, write_lines(path, pairs, LARGE_BYTES, True), start, out)
    return figures | {
        "import_vs_tokenizer": min(figures["text_vs_tokenizer"], figures["chats_vs_tokenizer"]),
        "import_mb_for_100_mb": round(peak),
        "import_mb": round(large),
    }


if __name__ == "__main__":
    from tests.benchmarks import report

    report.main(measure)
