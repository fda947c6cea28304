"""Turning text files into a tokenizer, training shards and held-out shards, in bounded memory."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from barnraise.data import tokenizing
from barnraise.data.provenance import FileSpan, write_line_index
from barnraise.data.shards import write_shard
from barnraise.data.text import read_text
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.messages import Message
from barnraise.protocol.plan import Plan

SHARD_TOKENS = 2**21
_TOKEN_BYTES = 4
_BPE_SAMPLE_CHARACTERS = 50_000_000


class Source(Message):
    name: str
    path: Path


class ShardFile(Message):
    path: Path
    rows: int


class Corpus(Message):
    tokenizer: Path
    training: list[ShardFile]
    held_out: list[ShardFile]
    files: list[FileSpan]
    line_index: Path


def build_corpus(sources: Sequence[Source], plan: Plan, folder: Path) -> Corpus:
    """Hold out the end of each file. The split comes first, so the tokenizer never sees it."""
    lengths = [sum(map(len, read_text(source.path, source.name))) for source in sources]
    cuts = [int(length * (1 - plan.held_out)) for length in lengths]

    def text(spans: Iterable[tuple[int, int]]) -> Iterator[str]:
        for source, (start, end) in zip(sources, spans, strict=True):
            yield from _slice(read_text(source.path, source.name), start, end)

    training_spans = [(0, cut) for cut in cuts]
    encode: Callable[[str], NDArray[np.uint32]]
    if plan.tokenizer == "bytes":
        tokenizer, encode = tokenizing.bytes_tokenizer(), tokenizing.encode_bytes
    else:
        stride = math.ceil(max(sum(cuts), 1) / _BPE_SAMPLE_CHARACTERS)
        sample = (piece for i, piece in enumerate(text(training_spans)) if i % stride == 0)
        tokenizer = tokenizing.train_bpe(sample, plan.architecture.vocabulary)
        encode = partial(tokenizing.encode, tokenizer)
    tokenizer.save(str(folder / "tokenizer.json"))

    files, tokens, lines = [], 0, 0
    with (folder / "training").open("wb") as spool:
        for source, cut in zip(sources, cuts, strict=True):
            before = {"first_token": tokens, "first_line": lines}
            for piece in _slice(read_text(source.path, source.name), 0, cut):
                tokens += spool.write(encode(piece).tobytes()) // _TOKEN_BYTES
                lines += piece.count("\n")
            files.append(FileSpan(name=source.name, end_token=tokens, **before))
    with (folder / "held-out").open("wb") as spool:
        spool.writelines(encode(piece).tobytes() for piece in text(zip(cuts, lengths, strict=True)))

    training = _write_shards(folder / "training", plan.context, plan.batch)
    stream = np.memmap(folder / "training", dtype=np.uint32, mode="r")
    write_line_index(stream, plan.context, tokenizer, folder / "line-index")
    return Corpus(
        tokenizer=folder / "tokenizer.json",
        training=training,
        held_out=_write_shards(folder / "held-out", plan.context, 1),
        files=files,
        line_index=folder / "line-index",
    )


def _slice(pieces: Iterable[str], start: int, end: int) -> Iterator[str]:
    position = 0
    for piece in pieces:
        if part := piece[max(start - position, 0) : max(end - position, 0)]:
            yield part
        position += len(piece)


def _write_shards(spool: Path, context: int, least_rows: int) -> list[ShardFile]:
    """Deal the rows out like cards, so that each shard is a fair sample of all the text."""
    count = spool.stat().st_size // _TOKEN_BYTES
    if count <= least_rows * context:
        raise RefusedError(
            Code.BAD_DATA,
            f"There is too little text: the {spool.name} part has {count:,} tokens, and needs "
            f"more than {least_rows * context:,}. Add text, lower data.context, "
            "or change data.held_out.",
        )
    stream = np.memmap(spool, dtype=np.uint32, mode="r")
    rows = np.lib.stride_tricks.sliding_window_view(stream, context + 1)[::context]
    shard_count = math.ceil(count / SHARD_TOKENS)
    files = []
    for index in range(shard_count):
        path, share = spool.with_name(f"{spool.name}-{index}"), rows[index::shard_count]
        write_shard(path, share)
        files.append(ShardFile(path=path, rows=len(share)))
    return files
