"""This module offers numbered variants of a name, so that a caller can find a free one."""

from collections.abc import Iterator
from itertools import chain, count


def numbered(stem: str, suffix: str = "") -> Iterator[str]:
    return chain([stem + suffix], (f"{stem}-{number}{suffix}" for number in count(2)))
