import json

import numpy as np
import pytest
from tokenizers import Tokenizer

from barnraise.data import dealing, packing, spooling, tokenizing
from barnraise.data.corpus import build_corpus
from barnraise.data.provenance import among, rows_holding
from barnraise.data.reading import read_records
from barnraise.data.records import Excerpt, Source
from barnraise.data.shards import FIRST, MUTED, TOKEN, read_shard, row_order
from barnraise.data.survey import survey
from barnraise.data.tokenizing import END
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.recipe import parse_recipe
from tests.samples import as_json_lines, prose, questions, recipe_table


def build(tmp_path, *texts, suffix="txt", weights=(), **data):
    names = [f"{n}.{suffix}" for n in range(len(texts))]
    for name, text in zip(names, texts, strict=True):
        (tmp_path / name).write_text(text, encoding="utf-8")
    files = [{"path": n, "weight": w} for n, w in zip(names, weights, strict=False)] or names
    recipe = parse_recipe(recipe_table(data={"files": files} | data))
    return build_corpus(recipe, [Source(name, tmp_path / name) for name in names], None, tmp_path)


def rows_of(files):
    """Undo the dealing of rows into shards."""
    shards = [read_shard(file.path) for file in files]
    return np.array(
        [shards[n % len(shards)][n // len(shards)] for n in range(sum(map(len, shards)))]
    )


def text_of(built, files):
    """Of the targets."""
    targets = rows_of(files)[:, 1:].ravel()
    return Tokenizer.from_file(str(built.tokenizer)).decode(
        targets[targets < MUTED].tolist(), False
    )


def chats_in(files):
    pieces = (p for row in rows_of(files) for p in np.split(row, np.flatnonzero(row & FIRST))[1:])
    decode = tokenizing.bytes_tokenizer().decode
    return [decode((piece & TOKEN).tolist(), False).rstrip("\0") for piece in pieces]


@pytest.mark.parametrize("tokenizer", ["bytes", "bpe"])
def test_the_end_of_each_file_is_held_out_from_the_shards_and_the_tokenizer(
    tmp_path, monkeypatch, tokenizer
):
    monkeypatch.setattr(dealing, "SHARD_BYTES", 4_000)
    bodies, secret = [prose(seed=seed)[:9_000] for seed in (1, 2)], "ZQXJ " * 200
    built = build(tmp_path, *(body + secret for body in bodies), tokenizer=tokenizer, held_out=0.1)
    training, held_out = text_of(built, built.training), text_of(built, built.held_out)
    assert len(built.training) > 1
    assert training == "".join(body[1 if tokenizer == "bytes" else 3 :] for body in bodies)
    assert held_out == 2 * secret[1:]
    assert "ZQ" not in built.tokenizer.read_text()


def test_bpe_shortens_the_text_and_gives_it_back(tmp_path):
    tokenizer = Tokenizer.from_file(str(build(tmp_path, prose(), tokenizer="bpe").tokenizer))
    text = prose(50_000, seed=5) + " 猫 \t é"
    tokens = tokenizing.encode(tokenizer, text).tolist()
    assert tokens == tokenizer.encode(text).ids
    assert tokenizer.decode(tokens) == text
    assert len(tokens) < len(text) / 3


def test_the_bytes_tokenizers_ids_are_the_bytes():
    text = "".join(map(chr, range(0x800))) + "猫🐈"
    assert tokenizing.bytes_tokenizer().encode(text).ids == list(text.encode())


def test_too_little_text_is_refused(tmp_path):
    with pytest.raises(RefusedError, match="too little data: it fills 3 training rows"):
        build(tmp_path, prose()[:100])


@pytest.mark.parametrize("drop", [False, True])
def test_chats_stay_whole_and_their_copies_stay_on_one_side(tmp_path, drop):
    pairs = list(dict.fromkeys(questions(100)))
    files = as_json_lines(pairs), as_json_lines(pairs[:30])
    built = build(tmp_path, *files, suffix="jsonl", context=256, held_out=0.2, drop_duplicates=drop)
    training, held_out = chats_in(built.training), chats_in(built.held_out)
    expected = [f"User: {q}\nAssistant: {a}\n{END}" for q, a in pairs + pairs[: 0 if drop else 30]]
    assert sorted(training + held_out) == sorted(expected)
    assert not set(training) & set(held_out)
    assert len(set(held_out)) == round(0.2 * len(pairs))
    assert built.sources[1].survey.duplicates == 30
    assert "Who" not in (learnt := text_of(built, built.training))
    assert learnt.count("Yes") == learnt.count(END) == len(training)
    assert [span.counted for span in built.sources[0].examples[0]] == [False, True]


@pytest.mark.parametrize("characters", [1, 500])
@pytest.mark.parametrize("shape", ["documents", "chats"])
def test_the_size_of_batches_changes_no_row(tmp_path, monkeypatch, shape, characters):
    lines = {
        "documents": "\n".join(json.dumps({"text": line}) for line in prose(6_000).splitlines()),
        "chats": as_json_lines(questions(100)),
    }[shape]

    def rows(folder):
        folder.mkdir()
        built = build(folder, lines, suffix="jsonl", held_out=0.2, context=128)
        return rows_of(built.training).tolist(), rows_of(built.held_out).tolist()

    in_one_batch = rows(tmp_path / "one")
    monkeypatch.setattr(spooling, "_CHARACTERS_IN_HAND", characters)
    assert rows(tmp_path / "many") == in_one_batch


def test_an_answer_is_learnt_with_as_much_of_its_question_as_fits(tmp_path):
    pairs = [(f"Q{n}", "ab" * 80) for n in range(20)]
    long = [(f"Code 7. {'x' * 200} Which code?", "7")]
    built = build(tmp_path, as_json_lines(pairs + long), suffix="jsonl", context=63)
    expected = [f"User: {question}\nAssistant: {answer}"[:64] for question, answer in pairs]
    expected.append(f"User: Code 7. {'x' * 23} Which code?\nAssistant: 7\n{END}")
    assert sorted(chats_in(built.training) + chats_in(built.held_out)) == sorted(expected)
    assert built.sources[0].split_chats == 21


def test_a_default_context_fits_the_chats_and_cuts_many_answers_only_when_asked(tmp_path):
    pairs = [(f"Q{n}", "ab" * 40) for n in range(200)] + [("Long?", "c" * 200), ("?", "d" * 9_000)]
    built = build(tmp_path, as_json_lines(pairs), suffix="jsonl", context=None)
    learnt = text_of(built, built.training) + text_of(built, built.held_out)
    assert (built.plan.context, learnt.count("c"), built.sources[0].split_chats) == (256, 200, 1)
    pairs = [(f"Q{n}", "d" * 5_000) for n in range(20)]
    with pytest.raises(RefusedError, match=r"In 20 of the 20 chats.*Set data.context"):
        build(tmp_path, as_json_lines(pairs), suffix="jsonl", context=None)


def test_sources_mix_by_weight_and_a_validation_set_is_all_that_is_held_out(tmp_path):
    files = [{"path": "0.txt", "weight": 1}, {"path": "1.txt", "weight": 3}]
    built = build(tmp_path, "a" * 3_201, "b" * 1_601, "c" * 99, files=files, validation="2.txt")
    training = text_of(built, built.training)
    assert (training.count("a"), training.count("b"), training.count("c")) == (3_200, 9_600, 0)
    assert text_of(built, built.held_out) == "c" * 98
    assert [(s.share, s.repeats) for s in built.sources] == [(0.25, 1), (0.75, 6), (0, 0)]
    assert dealing.weighted_rows([1_000, 1], [1, 1_000]) == [4, 4_000]


def test_a_record_of_the_validation_set_is_not_trained_on(tmp_path):
    pairs = list(dict.fromkeys(questions()))
    texts = as_json_lines(pairs), as_json_lines(pairs[:5])
    built = build(
        tmp_path, *texts, suffix="jsonl", files="0.jsonl", validation="1.jsonl", context=128
    )
    assert [skip.line for skip in built.sources[0].survey.skips] == [1, 2, 3, 4, 5]
    assert len(chats_in(built.held_out)) == 5
    assert not {*chats_in(built.held_out)} & {*chats_in(built.training)}


def test_withdrawn_lines_leave_a_plain_file_one_record_whose_other_lines_keep_their_numbers(
    tmp_path,
):
    (path := tmp_path / "a.txt").write_text("one\ntwo\nthree\nfour\nfive")
    source = Source("a.txt", path, withdrawn=[Excerpt(lines=[(1, 3)]), Excerpt("other.txt")])
    first, skip, last = read_records(source)
    assert (first.text, skip.line, last.line, last.text) == ("one\n", 2, 4, "four\nfive")
    assert (survey(source).records, survey(source).skipped) == (1, 1)


@pytest.mark.parametrize("shape", ["plain", "documents", "chats"])
@pytest.mark.parametrize("weights", [(), (1, 2.5)])
def test_the_index_finds_every_row_that_holds_a_line(tmp_path, monkeypatch, shape, weights):
    monkeypatch.setattr(packing, "_TOKENS_IN_HAND", 150)
    lines = [chr(ord("A") + n) * (3 + 7 * n % 50) for n in range(18)]
    spelt = {
        "plain": "\n".join(lines),
        "documents": "\n".join(json.dumps({"text": line}) for line in lines),
        "chats": as_json_lines(("?", line) for line in lines),
    }[shape]
    suffix = "txt" if shape == "plain" else "jsonl"
    built = build(tmp_path, spelt.lower(), spelt, suffix=suffix, weights=weights, held_out=0.01)
    rows = rows_of(built.training) & TOKEN
    for number, line in enumerate(lines[1:], 1):
        found = among(
            np.arange(len(rows)), rows_holding(built.index, 1, "", [(number, number + 1)])
        )
        holding = (rows == ord(line[0])).any(1)
        assert not (holding & ~found).any(), line
        assert found.sum() <= holding.sum() + (3 if weights else 1), line


@pytest.mark.parametrize("seed", [0, 1, 2**32 - 1])
def test_the_order_of_rows_is_the_one_in_the_docs(seed):
    def mix(x):
        x = (x ^ x >> 16) * 0x85EBCA6B % 2**32
        x = (x ^ x >> 13) * 0xC2B2AE35 % 2**32
        return x ^ x >> 16

    expected = sorted(range(500), key=lambda row: mix(mix(row) ^ mix(seed)))
    assert row_order(500, seed).tolist() == expected
