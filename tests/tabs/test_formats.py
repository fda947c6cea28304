"""Python and TypeScript agree: on the vectors that worker_wasm/tests reads too, and at run time."""

import json
import math
from base64 import b64decode

import pytest
import safetensors.torch
import torch

from barnraise.codecs.frame import Frame, encode_frame, max_frame_bytes, shapes_of
from barnraise.codecs.rounded import error_bound
from barnraise.data.shards import read_ranges, row_order
from barnraise.models.weights import apply_patch, save_weights, weights_hash
from barnraise.protocol.codecs import USUAL
from barnraise.protocol.errors import BarnraiseError, RefusedError
from barnraise.protocol.work import DataRange
from tests.tabs.node import run_peer
from tests.vectors.writing import CODECS, FOLDER
from worker_wasm import generate_messages

PATCHES, DAMAGED, SHARDS = (
    json.loads((FOLDER / f"{name}.json").read_text()) for name in ("patches", "damaged", "shards")
)
EXCHANGED = [*CODECS, USUAL["dct_top_k"]]


def tensors_in(text):
    return safetensors.torch.load(b64decode(text))


def distance(left, right):
    return (left.double() - right.double()).norm().item()


def test_the_message_types_are_fresh():
    committed = generate_messages.TARGET.read_text(encoding="utf-8")
    assert committed == generate_messages.source(), "Run `make types`."


def test_weights_are_hashed_and_saved_as_in_the_vectors(tmp_path):
    weights = tensors_in(PATCHES["weights"])
    save_weights(weights, tmp_path / "weights")
    assert (tmp_path / "weights").read_bytes() == b64decode(PATCHES["weights"])
    assert weights_hash(weights) == PATCHES["hash"]


@pytest.mark.parametrize("case", PATCHES["frames"], ids=lambda case: case["name"])
def test_frames_decode_and_apply_as_in_the_vectors(case, tmp_path):
    weights, patch = tensors_in(PATCHES["weights"]), tmp_path / "patch"
    patch.write_bytes(b64decode(case["frame"]))
    decoded = dict(Frame(patch, shapes_of(weights)))
    if "near" in case:
        for name, values in tensors_in(case["near"]).items():
            assert distance(decoded[name], values) <= 1e-6 * values.norm()
        return
    added = weights_hash(weights | {name: weights[name] + step for name, step in decoded.items()})
    apply_patch(weights, patch)
    hashes = {"decoded": weights_hash(decoded), "subtracted": weights_hash(weights), "added": added}
    assert hashes == case["hashes"]


@pytest.mark.parametrize("fault", DAMAGED["frames"])
def test_the_damaged_frames_are_refused(fault):
    with pytest.raises(RefusedError):
        dict(Frame(b64decode(DAMAGED["frames"][fault]), {"w": tuple(DAMAGED["shape"])}))


@pytest.mark.parametrize("fault", DAMAGED["files"])
def test_the_damaged_files_are_refused(fault):
    with pytest.raises(safetensors.SafetensorError):
        tensors_in(DAMAGED["files"][fault])


def test_rows_are_read_as_in_the_vectors(tmp_path):
    for name, file in SHARDS["files"].items():
        (tmp_path / name).write_bytes(b64decode(file))

    def read(ranges):
        return read_ranges([DataRange(**part) for part in ranges], tmp_path.joinpath)

    for case in SHARDS["orders"]:
        assert row_order(case["rows"], case["seed"]).tolist() == case["order"]
    for lease in SHARDS["leases"]:
        assert read(lease["ranges"]).tolist() == lease["rows"]
    for ranges in SHARDS["refused"]:
        with pytest.raises((BarnraiseError, ValueError)):
            read(ranges)


def drawn_update():
    draws = torch.Generator().manual_seed(0)

    def noise(*shape):
        return torch.randn(shape, generator=draws)

    return {
        "normal": 1e-3 * noise(257, 321),
        "heavy tails": 1e-9 * noise(130, 190) ** 3,
        "nearly one size": 1e-2 * (noise(100, 129).sign() + 0.05 * noise(100, 129)),
        "few rows": 1e4 * noise(300, 70) * (noise(300, 1) > 1.5),
        "kernel": noise(24, 3, 5, 5),
        "vector": noise(5_003),
        "zeros": torch.zeros(70, 70),
    }


@pytest.fixture(scope="module")
def exchange(tmp_path_factory):
    """A folder in which both languages have encoded one update, and TypeScript has patched."""
    folder, update = tmp_path_factory.mktemp("exchange"), drawn_update()
    weights = {name: 3 * values.flip(-1) for name, values in update.items()}
    save_weights(update, folder / "update.safetensors")
    save_weights(weights, folder / "weights.safetensors")
    (folder / "codecs.json").write_text(json.dumps([dict(codec) for codec in EXCHANGED]))
    for number, codec in enumerate(EXCHANGED):
        (folder / f"{number}.native.frame").write_bytes(encode_frame(update, codec))
    run_peer("formats", folder)
    return folder


@pytest.mark.parametrize(("number", "codec"), list(enumerate(EXCHANGED)), ids=str)
def test_a_tabs_frame_is_all_but_the_same_as_pythons(exchange, number, codec):
    update = safetensors.torch.load_file(exchange / "update.safetensors")
    ours, theirs = ((exchange / f"{number}.{end}.frame").read_bytes() for end in ("native", "tab"))
    assert len(theirs) <= min(1.01 * len(ours), max_frame_bytes(shapes_of(update), codec.name))
    native, tab = (Frame(frame, shapes_of(update)) for frame in (ours, theirs))
    for name, values in update.items():
        error, size = distance(tab[name], values), values.double().norm().item()
        assert error <= 1.001 * distance(native[name], values), name
        # Sums are rounded differently, so a value on a boundary may fall on its other side.
        assert distance(tab[name], native[name]) <= 0.1 * error, name
        if codec.name == "rounded":
            finest = values.abs().max().item() / 254 * math.sqrt(values.numel())
            assert error <= 1.001 * max(size * math.sqrt(error_bound(codec.bits)), finest), name


@pytest.mark.parametrize(("number", "codec"), list(enumerate(EXCHANGED)), ids=str)
def test_a_tab_that_applies_pythons_frame_has_pythons_weights(exchange, number, codec):
    weights = safetensors.torch.load_file(exchange / "weights.safetensors")
    weights = {name: values.clone() for name, values in weights.items()}
    apply_patch(weights, exchange / f"{number}.native.frame")
    tab = safetensors.torch.load_file(exchange / f"{number}.safetensors")
    assert weights_hash(tab) == (exchange / f"{number}.hash").read_text()
    if codec.name == "dct_top_k":
        for name, values in weights.items():
            assert distance(tab[name], values) <= 1e-6 * values.double().norm(), name
    else:
        assert weights_hash(tab) == weights_hash(weights)
