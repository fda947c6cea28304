"""Reading text as people save it, so that the same words give the same characters."""

import codecs
import io
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from barnraise.data.refusals import refuse

Opener = Callable[[], IO[bytes]]

HEAD_BYTES = 64 * 1024
_PIECE_CHARACTERS = 256 * 1024
_BYTE_ORDER_MARKS = (  # UTF-32's little-endian mark starts with UTF-16's.
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SIGNATURES = {
    b"%PDF-": "a PDF",
    b"PK\x03\x04": "a zip archive or an Office document",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"{\\rtf": "a rich text (RTF) document",
    b"\x1f\x8b": "compressed with gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"PAR1": "a Parquet file",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
}
_REMEDY = "Save it as plain text in UTF-8."
_UNDECODED = re.compile("[\udc80-\udcff]")
# In Western text, accents come one or two at a time. Other alphabets fill whole words.
_UNDECODED_WORD = re.compile(r"(?:([\udcc0-\udcff])(?!\1)){4}|(?:([\udc80-\udcff])(?!\2)){6}")
# A few pairs of Windows-1252, such as a sharp s before a closing quote, happen to be valid UTF-8.
_CHANCE_UTF8_SHARE = 0.1


def sniff_encoding(head: bytes, name: str) -> str:
    """Tell a Unicode encoding from a file's first bytes, or refuse what is plainly not text."""
    if not head:
        refuse(f"{name} is empty.")
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    for signature, kind in _SIGNATURES.items():
        if head.startswith(signature):
            refuse(f"{name} is {kind}. {_REMEDY}")
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 20 and min(even, odd) < max(even, odd) / 10:
        return "utf-16-be" if even > odd else "utf-16-le"
    if even or odd:
        refuse(f"{name} holds zero bytes, so it is not text. {_REMEDY}")
    return "utf-8"


def read_text(path: Path, name: str) -> Iterator[str]:
    """The text in pieces of bounded size: composed (NFC), with plain line ends and no marks."""
    return map(compose, decode(lambda: path.open("rb"), name))


def compose(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def decode(opener: Opener, name: str) -> Iterator[str]:
    """As `read_text`, but not composed: an accent could join the letter of an escape in JSON."""
    with opener() as file:
        encoding = sniff_encoding(file.read(HEAD_BYTES), name)
    if encoding == "utf-8" and not _is_utf_8(opener) and _is_windows_1252(opener, name):
        encoding = "cp1252"
    try:
        for line, piece in _pieces(opener, encoding, "strict"):
            if "\0" in piece:
                line += piece.count("\n", 0, piece.index("\0"))
                refuse(f"{name}, line {line:,}, holds a zero byte, which is not text. {_REMEDY}")
            yield piece.replace("\ufeff", "")
    except UnicodeError:
        refuse(f"{name} looks like {encoding.upper()}, but is cut short or damaged. {_REMEDY}")


def _is_utf_8(opener: Opener) -> bool:
    """Much quicker than weighing the alternatives, and nearly always true."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    with opener() as file, suppress(UnicodeError):
        while block := file.read(HEAD_BYTES):
            decoder.decode(block)
        decoder.decode(b"", final=True)
        return True
    return False


def _is_windows_1252(opener: Opener, name: str) -> bool:
    """False for sound UTF-8. Damaged UTF-8 and other alphabets are refused, not guessed at."""
    first_bad_line, bad, good, foreign = 0, 0, 0, False
    for line, piece in _pieces(opener, "utf-8", "surrogateescape"):
        decoded, undecoded = _UNDECODED.subn("", piece)
        bad += undecoded
        good += len(decoded) - len(decoded.encode("ascii", "ignore"))
        if undecoded and (first := _UNDECODED.search(piece)):
            first_bad_line = first_bad_line or line + piece.count("\n", 0, first.start())
            foreign = foreign or bool(_UNDECODED_WORD.search(piece))
    if bad and (foreign or good > _CHANCE_UTF8_SHARE * bad):
        refuse(f"{name}, line {first_bad_line:,}, is not UTF-8 or Windows-1252. {_REMEDY}")
    return bad > 0


def _pieces(opener: Opener, encoding: str, errors: str) -> Iterator[tuple[int, str]]:
    """Pieces that end where a line does if they can, each with the number of its first line."""
    line = 1
    with io.TextIOWrapper(opener(), encoding, errors) as file:
        while piece := file.read(_PIECE_CHARACTERS) + file.readline(_PIECE_CHARACTERS):
            yield line, piece
            line += piece.count("\n")
