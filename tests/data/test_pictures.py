"""Pictures keep their content and their classes on the way to a model, and out again."""

import io
import json
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import ViTImageProcessor

from barnraise.data.corpus import build_corpus
from barnraise.data.pictures import LABEL_BYTES, picture_row, tones_of
from barnraise.data.records import Source
from barnraise.data.refusals import UnclearLayoutError
from barnraise.data.survey import survey
from barnraise.models.assembling import hollow_model
from barnraise.models.export import companion_files
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.recipe import parse_recipe
from barnraise.protocol.sources import Layout
from barnraise.training.loss import pixel_inputs

SIDE = 32
RAMP = np.tile(np.linspace(0, 1, SIDE), (SIDE, 1))


def saved(values, kind="PNG", **options):
    Image.fromarray(values).save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def png_of_48_bits(values):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", SIDE, SIDE, 16, 2, 0, 0, 0)
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in np.dstack([values] * 3))
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        map(chunk, [header, b"IDAT" + zlib.compress(lines), b"IEND"])
    )


def tiff_of_48_bits(values, deflated=False):
    strip = np.dstack([values] * 3).astype("<u2").tobytes()
    strip = zlib.compress(strip) if deflated else strip
    tags = {256: SIDE, 257: SIDE, 258: 16, 259: 8 if deflated else 1, 262: 2, 273: 8, 277: 3}
    tags |= {278: SIDE, 279: len(strip)}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    table = struct.pack("<H", len(tags)) + entries + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(strip)) + strip + table


def source(tmp_path, members, **layout):
    for name, content in members.items():
        (path := tmp_path / "album" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return Source("album", tmp_path / "album", Layout(**layout))


def greys(tmp_path, *contents):
    """Each picture as a model gets it, under the rule for all of them."""
    found = survey(source(tmp_path, {f"{n}/a.png": each for n, each in enumerate(contents)}))
    assert not found.skips
    rows = (picture_row(each, 0, SIDE, found.tones.shading()) for each in contents)
    return [row[LABEL_BYTES:].reshape(SIDE, SIDE, 3)[..., 1].astype(int) for row in rows]


@pytest.mark.parametrize(
    "write",
    [
        lambda shares: saved((200 * shares).round().astype(np.uint16)),
        lambda shares: saved((100 + 3_995 * shares).round().astype(">u2"), "TIFF"),
        lambda shares: saved((4_000 * shares - 1_000).round().astype(np.int32), "TIFF"),
        lambda shares: saved((shares / 50).astype(np.float32), "TIFF", compression="tiff_lzw"),
        lambda shares: png_of_48_bits((4_095 * shares).round()),
        lambda shares: tiff_of_48_bits((4_095 * shares).round()),
        lambda shares: tiff_of_48_bits((4_095 * shares).round(), deflated=True),
    ],
    ids=["dim", "12 bits", "signed", "float", "colour", "colour tiff", "deflated"],
)
def test_deep_pictures_share_one_scale(tmp_path, write):
    bright, dim = greys(tmp_path, write(RAMP), write(RAMP / 2))
    assert np.abs(bright - 255 * RAMP).max() <= 1.5
    assert np.abs(dim - 255 * RAMP / 2).max() <= 1.5


def test_a_hot_pixel_or_a_gap_darkens_nothing_and_a_lone_spot_stays(tmp_path):
    hot, spot = (300 * RAMP).astype(np.float32), np.zeros((SIDE, SIDE), np.uint16)
    hot[0, 0], hot[1, 1], spot[5, 5] = 65_535, np.nan, 40
    (shaded,) = greys(tmp_path / "hot", saved(hot, "TIFF"))
    assert np.abs(shaded - 255 * RAMP)[2:].max() <= 1
    assert (shaded[0, 0], shaded[1, 1]) == (255, 0)
    assert greys(tmp_path / "spot", saved(spot))[0].sum() == 255


@pytest.mark.parametrize(("inks", "ground"), [([0], 255), ([255], 0), ([0, 255], 128)])
def test_a_drawing_on_a_clear_ground_stays_visible(tmp_path, inks, ground):
    drawn = RAMP > 0.5
    pictures = [np.dstack([np.full_like(RAMP, ink), 255 * drawn]).astype(np.uint8) for ink in inks]
    for ink, shaded in zip(inks, greys(tmp_path, *map(saved, pictures)), strict=True):
        assert shaded.tolist() == np.where(drawn, ink, ground).tolist()


def test_what_no_one_rule_suits_is_refused_or_skipped_with_the_cause(tmp_path):
    whole, fractions = saved(RAMP.astype(np.uint16)), saved(RAMP.astype(np.float32), "TIFF")
    with pytest.raises(RefusedError, match="no one scale"):
        survey(source(tmp_path / "mixed", {"a/1.png": whole, "b/1.tif": fractions}))
    frames = {"save_all": True, "append_images": [Image.new("I;16", (SIDE, SIDE))] * 4}
    stack = saved(RAMP.astype(np.uint16), "TIFF", **frames)
    (skip,) = survey(source(tmp_path, {"a/1.png": whole, "b/1.tif": stack})).skips
    assert "holds 5 frames" in skip.reason


def test_the_exports_processor_scales_deep_pictures_as_training_did(tmp_path):
    pictures = [(500 + n * 100 * RAMP).astype(np.uint16) for n in range(1, 21)]
    album = source(tmp_path, {f"{n % 2}/{n}.png": saved(each) for n, each in enumerate(pictures)})
    recipe = parse_recipe({"data": {"files": "album"}, "training": {"batch": 2}})
    corpus = build_corpus(recipe, [album], None, tmp_path)
    model = hollow_model(corpus.plan.blueprint, {})
    stated = json.loads(
        companion_files(model, corpus.plan, corpus, None)["preprocessor_config.json"]
    )
    assert stated["deep_black_and_white"] == [500, 2_500]
    values = np.dstack([pictures[9]] * 3).astype("float32")
    theirs = ViTImageProcessor.from_dict(stated)(values, do_resize=False)
    row = picture_row(saved(pictures[9]), 0, model.config.image_size, corpus.plan.shading)
    ours = pixel_inputs(model, torch.tensor(row[None, LABEL_BYTES:]))["pixel_values"][0]
    assert np.abs(np.asarray(theirs["pixel_values"][0]) - ours.numpy()).max() < 0.01
    assert [bool(spans[0].picture) for spans in corpus.sources[0].examples] == [True, True]


@pytest.mark.parametrize("gap", [-9999, np.finfo(np.float32).min])
def test_gaps_in_a_map_do_not_flatten_its_values(gap):
    values = np.linspace(0, 1, 64, dtype=np.float32).reshape(8, 8)
    values[3] = gap
    Image.fromarray(values).save(content := io.BytesIO(), "TIFF")
    shading = tones_of(content.getvalue()).shading()
    greys = picture_row(content.getvalue(), 0, 8, shading)[LABEL_BYTES::3].reshape(8, 8)
    assert np.abs(greys - 255 * values.clip(0, 1)).max() <= 0.5


def classes(tmp_path, *folders, **layout):
    members = {f"{folder}/1.png": saved(RAMP.astype(np.uint8)) for folder in folders}
    return survey(source(tmp_path, members, **layout)).labels


@pytest.mark.parametrize(
    "folders",
    [
        ["sick/Batch_1", "sick/Batch_2", "well/Batch_1", "well/Batch_2"],
        ["2026-05-01/sick", "2026-05-01/well", "2026-05-02/sick", "2026-05-02/well"],
        ["train/oak/sick/images", "train/oak/well/images", "val/oak/sick", "val/oak/well"],
        ["train/Sick", "train/well", "val/sick", "val/well"],
        ["sick/train", "sick/test", "well/train", "well/test"],
    ],
    ids=lambda folders: folders[0],
)
def test_folders_of_batches_dates_and_splits_are_not_classes(tmp_path, folders):
    assert classes(tmp_path, *folders) == {"sick": 2, "well": 2}


def test_a_folder_that_is_only_called_images_is_no_class(tmp_path):
    folders = ["train/oak", "train/elm", "test/images"]
    assert classes(tmp_path, *folders) == {"elm": 1, "oak": 1}
    assert classes(tmp_path / "days", "day1/images", "day2/images") == {"day1": 1, "day2": 1}


def test_two_levels_of_batches_are_not_joined_unasked(tmp_path):
    with pytest.raises(UnclearLayoutError, match="could be 'day1', 'cam1' or 'day1/cam1'"):
        classes(tmp_path, "day1/cam1", "day1/cam2", "day2/cam1")


def test_letters_that_lie_side_by_side_keep_their_case(tmp_path):
    assert classes(tmp_path, "A", "a") == {"A": 1, "a": 1}


def test_the_owner_chooses_between_levels_that_could_be_classes(tmp_path):
    folders = ["oak/sick", "oak/well", "elm/sick"]
    with pytest.raises(UnclearLayoutError, match="could be 'elm', 'sick' or 'elm/sick'"):
        classes(tmp_path, *folders)
    assert classes(tmp_path, *folders, classes="outer") == {"elm": 1, "oak": 2}
    assert classes(tmp_path, *folders, classes="inner") == {"sick": 2, "well": 1}
    assert classes(tmp_path, *folders, classes="path") == dict.fromkeys(folders, 1)
    assert classes(tmp_path / "days", "day1", "day2") == {"day1": 1, "day2": 1}
