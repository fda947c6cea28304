"""This module names the encodings of text, and has the one rule by which bytes become text."""

import codecs
import io
from typing import IO

import webencodings

OFFERED = {
    "windows-1252": "Western European",
    "windows-1250": "Central European",
    "windows-1254": "Turkish",
    "windows-1257": "Baltic",
    "windows-1251": "Cyrillic",
    "windows-1253": "Greek",
    "windows-1255": "Hebrew",
    "windows-1256": "Arabic",
    "windows-1258": "Vietnamese",
    "windows-874": "Thai",
    "gb18030": "Simplified Chinese",
    "big5": "Traditional Chinese",
    "shift_jis": "Japanese",
    "euc-jp": "Japanese, Unix",
    "euc-kr": "Korean",
    "iso-8859-2": "Central European, Unix",
    "koi8-r": "Russian, Unix",
    "macintosh": "Western European, Mac",
    "cp437": "English, DOS",
    "cp850": "Western European, DOS",
    "cp852": "Central European, DOS",
    "cp857": "Turkish, DOS",
    "ibm866": "Cyrillic, DOS",
    "utf-16le": "UTF-16, Windows",
    "utf-16be": "UTF-16, big-endian",
}
"""A file's page offers these encodings. Windows writes the names in a zip in those of DOS."""

_BYTE_ORDER_MARKS = (  # UTF-32's little-endian mark starts with UTF-16's.
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def standard_name(label: str) -> str:
    """Return the standard name of an encoding, or raise ValueError if it is unknown.

    Labels follow the WHATWG, so `latin1` is `windows-1252`, as it is in a browser.
    """
    known = webencodings.lookup(label) if label.isascii() else None
    if known and known.name not in ("replacement", "x-user-defined"):
        return str(known.name)
    if label.lower() in OFFERED:
        return label.lower()
    raise ValueError(
        f"{label[:40]!r} is not a known encoding. Give one such as windows-1252, windows-1250, "
        "shift_jis or utf-16le."
    )


def codec_of(name: str | None) -> str:
    """Return Python's name for an encoding's standard name. UTF-8 is the default."""
    known = webencodings.lookup(name or "utf-8")
    if known and known.name == "gbk":  # The WHATWG reads it as this superset, unlike the library.
        return "gb18030"
    return str(known.codec_info.name if known else name)


def marked_codec(head: bytes) -> str | None:
    """Return the codec that a byte order mark at the start of `head` states, if there is one."""
    return next((codec for mark, codec in _BYTE_ORDER_MARKS if head.startswith(mark)), None)


def as_text(
    stream: IO[bytes], head: bytes, encoding: str | None = None, errors: str = "strict"
) -> io.TextIOWrapper:
    """Wrap a stream of bytes as text, whose lines end in a line feed.

    A byte order mark in `head` decides the encoding, or else `encoding` does.
    """
    return io.TextIOWrapper(stream, marked_codec(head) or codec_of(encoding), errors)
