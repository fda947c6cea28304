import codecs
import gzip
import unicodedata

import pytest

from barnraise.data.text import read_text
from barnraise.protocol.errors import RefusedError

TEXT = "Café \u201cau lait\u201d, 5 €.\n\nA naïve façade.\n" * 3


def read(tmp_path, content):
    (tmp_path / "upload").write_bytes(content)
    return "".join(read_text(tmp_path / "upload", "notes.txt"))


@pytest.mark.parametrize(
    "content",
    [
        *(TEXT.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")),
        *(TEXT.encode(name) for name in ("utf-16-le", "utf-16-be")),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        unicodedata.normalize("NFD", TEXT).encode(),
    ],
)
def test_however_it_was_saved_the_text_is_the_same(tmp_path, content):
    assert read(tmp_path, content) == TEXT


def test_windows_1252_is_known_despite_rules_of_dashes_and_pairs_that_pass_for_utf_8(tmp_path):
    text = TEXT + "\u2014" * 20 + "\n\u201eweiß\u201c\n"
    assert read(tmp_path, text.encode("cp1252")) == text


def test_a_file_with_no_line_ends_is_read_in_bounded_pieces(tmp_path):
    (tmp_path / "line").write_text("é" * 2_000_000, encoding="utf-8")
    lengths = [len(piece) for piece in read_text(tmp_path / "line", "line")]
    assert sum(lengths) == 2_000_000
    assert max(lengths) < 1_000_000


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"%PDF-1.7 ...", "is a PDF"),
        (b"PK\x03\x04 ...", "zip archive"),
        (gzip.compress(b"text"), "gzip"),
        (bytes(range(256)), "not text"),
        (b"line\n" * 20_000 + b"\0", "line 20,001"),
        ("é\nok\n".encode() + b"caf\xe9\n", "line 3"),
        ("Привет, мир".encode("cp1251"), "not UTF-8 or Windows-1252"),
        ("吾輩は猫である".encode("shift_jis"), "not UTF-8 or Windows-1252"),
        (TEXT.encode("utf-16")[:-1], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(RefusedError, match=f"notes.txt.*{cause}"):
        read(tmp_path, content)
