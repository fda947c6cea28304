"""Telling what a file is from its first bytes and its name. Where they differ, the bytes win."""

import re
from enum import StrEnum
from pathlib import PurePosixPath

from barnraise.data.refusals import refuse
from barnraise.data.text import sniff_encoding


class Format(StrEnum):
    TEXT = "plain text"
    CSV = "CSV"
    JSON = "JSON"
    XLSX = "an Excel workbook"
    PARQUET = "Parquet"
    PICTURE = "a picture"
    ZIP = "a zip archive"
    TAR = "a tar archive"
    GZIP = "gzip"
    ZSTD = "zstd"


TABLES = (Format.CSV, Format.JSON, Format.XLSX, Format.PARQUET)
ARCHIVES = (Format.ZIP, Format.TAR)
COMPRESSIONS = (Format.GZIP, Format.ZSTD)

_COMPRESSED = re.compile(r"(?:\.(?:gz|gzip|zst|zstd))+$")
_SUFFIXES = {
    suffix: kind
    for kind, suffixes in {
        Format.TEXT: ".txt .text .md .markdown .rst",
        Format.CSV: ".csv .tsv .tab",
        Format.JSON: ".json .jsonl .ndjson .jsonlines",
        Format.XLSX: ".xlsx .xlsm",
        Format.PARQUET: ".parquet .pq",
        Format.PICTURE: ".png .jpg .jpeg .jfif .webp .bmp .gif .tif .tiff",
        Format.ZIP: ".zip",
        Format.TAR: ".tar .tgz",
    }.items()
    for suffix in suffixes.split()
}
_SIGNATURES = {
    Format.GZIP: rb"\x1f\x8b",
    Format.ZSTD: rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    Format.PARQUET: rb"PAR1",
    Format.ZIP: rb"PK\x03\x04|PK\x05\x06",
    Format.TAR: rb".{257}ustar(?:\x00|  \x00)",
    Format.PICTURE: rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*",
}
# An Office file is a zip whose first member, named from byte 30, is one of these.
_OFFICE = rb"PK\x03\x04.{26}(?=\[Content_Types\]\.xml|_rels/|docProps/|xl/\w|word/\w+\.xml)"
_AS_TABLE = "Export it as CSV, JSON Lines or Parquet."
_AS_TEXT = "Save it as plain text in UTF-8."
_PICKLE = (
    "a pickle, which could run code when it is opened. "
    "Save data as JSON Lines or Parquet, and a model's weights as safetensors."
)
_UNREADABLE = {
    rb"%PDF-": f"a PDF. {_AS_TEXT}",
    _OFFICE + rb".*?(?:word/document|ppt/slide)": f"a Word or PowerPoint document. {_AS_TEXT}",
    rb"PK\x03\x04.{26}mimetype": "an OpenDocument or EPUB file. Save it as xlsx, CSV or text.",
    rb"\xd0\xcf\x11\xe0": (
        "an old Office document (xls, doc), or one with a password. "
        "Save it as xlsx, CSV or plain text, with no password."
    ),
    rb"\x80[\x02-\x05]|PK\x03\x04.{26}[^/]{1,255}/data\.pkl": _PICKLE,
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or RAR archive. Pack it as a zip.",
    rb"BZh\d1AY&SY|\xfd7zXZ": "compressed with bzip2 or xz. Use gzip, zstd or zip.",
    rb"SQLite format 3\0": f"an SQLite database. {_AS_TABLE}",
    rb"ARROW1\0|\xff\xff\xff\xff..\0\0": f"an Arrow file. {_AS_TABLE}",
    rb"\x93NUMPY|\x89HDF": f"a NumPy or HDF5 file. {_AS_TABLE}",
    rb'...\0{5}\{"|GGUF.\0': "a model's weights alone. Zip the model's whole folder.",
    rb"version https://git-lfs": "a Git LFS pointer, and not the data. Run `git lfs pull` first.",
}
_JSON_START = re.compile(r'\s*(?:\[\s*)*\{\s*"')
_PAGE_START = re.compile(r"\s*<(?:!doctype html|html|\?xml)", re.IGNORECASE)


def suffix_of(name: str) -> str:
    """`.csv` for `Data.CSV.gz`."""
    return PurePosixPath(_COMPRESSED.sub("", name.lower())).suffix


def named_format(name: str) -> Format | None:
    return _SUFFIXES.get(suffix_of(name))


def identify(head: bytes, name: str) -> Format:
    """The format, or a refusal with the remedy."""
    named = named_format(name)
    for signature, what in _UNREADABLE.items():
        if re.match(signature, head, re.DOTALL):
            refuse(f"{name} is {what}")
    if suffix_of(name) in (".docx", ".pptx"):
        refuse(f"{name} is a Word or PowerPoint document. {_AS_TEXT}")
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            office = named is Format.XLSX or re.match(_OFFICE, head, re.DOTALL)
            return Format.XLSX if kind is Format.ZIP and office else kind
    if head and named not in (None, Format.TEXT, Format.CSV, Format.JSON):
        refuse(f"{name} is named as {named}, but is not. Save or download it again.")
    return _text_format(head.decode(sniff_encoding(head, name), "replace"), name, named)


def _text_format(start: str, name: str, named: Format | None) -> Format:
    start = start.lstrip("\ufeff")
    if named is Format.TEXT:
        return named
    if (named or suffix_of(name) == ".xls") and _PAGE_START.match(start):
        refuse(f"{name} is a web page or XML, and not a table. Save or download the data itself.")
    return Format.JSON if _JSON_START.match(start) else named or Format.TEXT
