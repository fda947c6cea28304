import numpy as np
import pytest
from tokenizers import Tokenizer

from barnraise.data import corpus, tokenizing
from barnraise.data.corpus import Source, build_corpus
from barnraise.data.shards import read_shard, row_order
from barnraise.protocol.errors import RefusedError
from tests.coordination.builders import plan
from tests.samples import prose


def build(tmp_path, *texts, **data):
    sources = [Source(name=f"{n}.txt", path=tmp_path / f"{n}.txt") for n in range(len(texts))]
    for source, text in zip(sources, texts, strict=True):
        source.path.write_text(text, encoding="utf-8")
    return build_corpus(sources, plan(data=data), tmp_path)


def text_of(built, files):
    """Undo the dealing of rows into shards, and the tokenizer."""
    shards = [read_shard(file.path) for file in files]
    rows = [shards[n % len(shards)][n // len(shards)] for n in range(sum(map(len, shards)))]
    tokens = np.concatenate([rows[0][:1], *(row[1:] for row in rows)])
    return Tokenizer.from_file(str(built.tokenizer)).decode(tokens.tolist())


@pytest.mark.parametrize("tokenizer", ["bytes", "bpe"])
def test_the_end_of_each_file_is_held_out_from_the_shards_and_the_tokenizer(
    tmp_path, monkeypatch, tokenizer
):
    monkeypatch.setattr(corpus, "SHARD_TOKENS", 1_000)
    bodies, secret = [prose(seed=seed)[:9_000] for seed in (1, 2)], "ZQXJ " * 200
    built = build(tmp_path, *(body + secret for body in bodies), tokenizer=tokenizer, held_out=0.1)
    training, held_out = text_of(built, built.training), text_of(built, built.held_out)
    assert len(built.training) > 1
    assert "".join(bodies).startswith(training)
    assert len(training) > 17_700
    assert (2 * secret).startswith(held_out)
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


@pytest.mark.parametrize(("length", "part"), [(100, "training"), (400, "held-out")])
def test_too_little_text_is_refused(tmp_path, length, part):
    with pytest.raises(RefusedError, match=f"too little text: the {part} part"):
        build(tmp_path, prose()[:length])


@pytest.mark.parametrize("seed", [0, 1, 2**32 - 1])
def test_the_order_of_rows_is_the_one_in_the_docs(seed):
    def mix(x):
        x = (x ^ x >> 16) * 0x85EBCA6B % 2**32
        x = (x ^ x >> 13) * 0xC2B2AE35 % 2**32
        return x ^ x >> 16

    expected = sorted(range(500), key=lambda row: mix(mix(row) ^ mix(seed)))
    assert row_order(500, seed).tolist() == expected
