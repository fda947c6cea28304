"""This module reads text in the encoding that it states or is given. Nothing is guessed."""

import codecs
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, NoReturn

from barnraise.data.refusals import UnclearLayoutError, refuse
from barnraise.protocol.charsets import OFFERED, as_text, codec_of, marked_codec
from barnraise.protocol.sources import Question

Opener = Callable[[], IO[bytes]]

HEAD_BYTES = 64 * 1024
_MARK_BYTES = 4
_PIECE_CHARACTERS = 256 * 1024
_SAMPLE_BYTES, _SAMPLE_LEAD_BYTES = 120, 60
_SAVE = 'Save it as UTF-8, which in Excel is "CSV UTF-8"'
_NAME = (
    "or name its encoding: on the file's page, with `encoding` in a recipe, or with --encoding. "
    "Windows uses windows-1252 in Western Europe and the Americas, windows-1250 in Central "
    "Europe, and windows-1254 in Turkey."
)
_UNDECODED = re.compile("[\0\udc80-\udcff]")
_CONTROL = re.compile("[\0-\x08\x0e-\x1f\x7f-\x9f]")


def compose(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def decode(opener: Opener, name: str, encoding: str | None = None) -> Iterator[str]:
    """Yield a file's text in pieces of bounded size, with plain line ends and no byte order marks.

    The text is not composed to NFC, since an accent could join the letter of an escape in JSON.
    """
    with opener() as file:
        head = file.read(_MARK_BYTES)
    marked, codec = marked_codec(head), codec_of(encoding)
    if not marked and not codec.startswith("utf-") and _is_plainly_utf_8(opener):
        raise UnclearLayoutError(
            f"{name} is UTF-8, which reading it as {encoding} would garble. Give the encoding "
            "only to the files that are in it, or save them all as UTF-8.",
            question="encoding",
        )
    try:
        for line, piece in _pieces(opener, head, encoding, "strict"):
            if "\0" in piece:
                if line > 1 or marked or codec.startswith("utf-16"):
                    line += piece.count("\n", 0, piece.index("\0"))
                    refuse(f"{name}, line {line:,}, holds a zero byte, which is not text. {_SAVE}.")
                _ask(opener, head, name, encoding)
            yield piece.replace("\ufeff", "")
    except UnicodeError:
        if marked:
            kind = marked.upper().removesuffix("-SIG")
            refuse(f"{name} is marked as {kind}, but is cut short or damaged. {_SAVE}.")
        _ask(opener, head, name, encoding)


def unknown_encoding(reason: str, sample: bytes, question: Question) -> UnclearLayoutError:
    """Return an error that shows the sample as each encoding reads it.

    The file's owner can then recognise the right encoding.
    """
    readings = {}
    for name in OFFERED:
        with suppress(UnicodeError):  # The sample may end within a character.
            text = codecs.getincrementaldecoder(codec_of(name))().decode(sample)
            if not _CONTROL.search(text) and name.startswith("utf-16") == (b"\0" in sample):
                readings[name] = " ".join(text.split())
    return UnclearLayoutError(reason, question=question, readings=readings)


def _ask(opener: Opener, head: bytes, name: str, encoding: str | None) -> NoReturn:
    """Refuse a file that cannot be decoded, and name and show the first place that fails."""
    place, sample = name, b""
    with suppress(UnicodeError):  # Broken UTF-16 cannot be read even so.
        for line, piece in _pieces(opener, head, encoding, "surrogateescape"):
            if bad := _UNDECODED.search(piece):
                start = piece.rfind("\n", 0, bad.start()) + 1
                line += piece.count("\n", 0, start)
                start = max(start, bad.start() - _SAMPLE_LEAD_BYTES)
                shown = piece[start : start + _SAMPLE_BYTES]
                place = f"{name}, line {line:,},"
                sample = shown.encode(codec_of(encoding), "surrogateescape")
                break
    cause = f"is not {encoding}" if encoding else "is not UTF-8"
    if b"\0" in sample or not sample:
        with opener() as file:
            start_of_file = file.read(_SAMPLE_BYTES)
        if sample and b"\0" not in start_of_file:
            refuse(f"{place} holds a zero byte, which is not text. {_SAVE}.")
        cause += ", and may be UTF-16 (utf-16le) with no byte order mark" * bool(sample)
        sample = start_of_file
    raise unknown_encoding(f"{place} {cause}. {_SAVE}, {_NAME}", sample, "encoding") from None


def _is_plainly_utf_8(opener: Opener) -> bool:
    """Return whether a file is sound UTF-8 with more than ASCII in it."""
    decoder, is_ascii = codecs.getincrementaldecoder("utf-8")(), True
    with opener() as file, suppress(UnicodeError):
        while block := file.read(HEAD_BYTES):
            is_ascii &= decoder.decode(block).isascii()
        decoder.decode(b"", final=True)
        return not is_ascii
    return False


def _pieces(
    opener: Opener, head: bytes, encoding: str | None, errors: str
) -> Iterator[tuple[int, str]]:
    """Yield a file's text in pieces, each with the number of its first line.

    A piece ends where a line does, if it can.
    """
    line = 1
    with as_text(opener(), head, encoding, errors) as file:
        while piece := file.read(_PIECE_CHARACTERS) + file.readline(_PIECE_CHARACTERS):
            yield line, piece
            line += piece.count("\n")
