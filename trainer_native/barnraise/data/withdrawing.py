"""This module leaves withdrawn excerpts out of a source, while all else keeps its line number."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from barnraise.data.records import Excerpt, Passage, Record
from barnraise.protocol.sources import Skipped

_REASON = "It was withdrawn from a run. To use it again, delete the file and upload it anew."
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def without(
    withdrawn: Sequence[Excerpt], items: Iterable[Record | Skipped]
) -> Iterator[Record | Skipped]:
    for item in items:
        if isinstance(item, Passage):
            yield from _cut(item, withdrawn)
        elif isinstance(item, Skipped) or not _is_out(withdrawn, item.part, item.line):
            yield item
        else:
            yield Skipped(part=item.part, line=item.line, reason=_REASON)


def _cut(passage: Passage, withdrawn: Sequence[Excerpt]) -> Iterator[Passage | Skipped]:
    part, lines = passage.part, enumerate(_LINE.findall(passage.text), passage.line)
    for out, stretch in groupby(lines, lambda line: _is_out(withdrawn, part, line[0])):
        numbers, texts = zip(*stretch, strict=True)
        if out:
            yield Skipped(part=part, line=numbers[0], reason=_REASON)
        else:
            yield Passage(part, numbers[0], "".join(texts))


def _is_out(withdrawn: Sequence[Excerpt], part: str, line: int) -> bool:
    return any(excerpt.holds(part, line) for excerpt in withdrawn)
