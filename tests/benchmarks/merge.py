"""The time and the memory of one merge of a 135M model, from files to files."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import psutil
import torch

from barnraise.codecs.frame import FrameWriter, shapes_of
from barnraise.coordination.outer import choose_outer_step
from barnraise.coordination.position import Position
from barnraise.coordination.settings import choose_settings
from barnraise.models.building import build_model, hidden_matrices
from barnraise.models.tensor_files import TensorFile
from barnraise.models.weights import save_weights, weights_hash
from barnraise.training.merging import VersionFiles, merge
from tests.benchmarks import report
from tests.coordination.builders import plan

SMOLLM2_SHAPE = {
    "hidden_size": 576,
    "intermediate_size": 1_536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49_152,
    "tie_word_embeddings": True,
}


def prepare(of, codec, folder):
    """Random weights, and one update of normal noise, which is the dearest kind to decode."""
    model = build_model(of.architecture)
    weights = dict(model.named_parameters())
    save_weights(weights, folder / "weights-0")
    update = FrameWriter(shapes_of(weights), codec)
    for name, tensor in weights.items():
        update.add(name, 1e-3 * torch.randn(tensor.shape))
    (folder / "update").write_bytes(update.finish())
    return hidden_matrices(model)


def timed_merge(start, updates, step, hidden, result):
    """In a fresh process, so that its peak is this merge's."""
    torch.set_num_threads(2)
    idle, started = psutil.Process().memory_info().rss, time.perf_counter()
    merge(start, updates, step, hidden, result)
    weights_hash(TensorFile(result.weights))
    peak = 1_024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - started, peak - idle


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_merges(config, folder, few=16, many=160):
    """Each reads one file many times over. The many go first, and leave a state for the few."""
    of = plan(10**6, model={"config": config})
    settings = choose_settings(of, Position(), [])
    hidden = apart(prepare, of, settings.codec.value, folder)
    start, found = VersionFiles(folder / "weights-0"), {}
    for count in (many, few):
        step, _ = choose_outer_step(of, Position(), settings, [1 / count] * count, count)
        result = VersionFiles(folder / f"weights-{count}", folder / f"state-{count}")
        updates = [(folder / "update", 1 / count)] * count
        seconds, peak = apart(timed_merge, start, updates, step, hidden, result)
        found[count], start = (
            (round(seconds, 1), round(peak / 4 / of.architecture.parameters, 2)),
            result,
        )
    return {
        "merge_seconds": found[few][0],
        "merge_copies": found[few][1],
        f"merge_seconds_{many}": found[many][0],
        f"merge_copies_{many}": found[many][1],
    }


if __name__ == "__main__":
    report.main(lambda workloads, scratch: measure_merges(SMOLLM2_SHAPE, scratch))
