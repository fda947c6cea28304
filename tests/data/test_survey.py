import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from barnraise.cli.data import app
from barnraise.data.duplicates import Seen, fingerprint
from barnraise.data.records import Document, Source
from barnraise.data.survey import survey
from barnraise.protocol.errors import RefusedError


def test_a_plain_file_is_one_record_however_many_pieces_it_has(tmp_path):
    for name in ("a.txt", "b.md"):
        (tmp_path / name).write_bytes("Café\r\n".encode() * 150_000)
    text = "Café\n" * 150_000
    found = survey(Source("books", tmp_path))
    assert (found.kind, found.records, found.duplicates) == ("text", 2, 1)
    assert found.characters == found.plain_characters == 2 * len(text)
    assert found.preview == [text[:2_000]] * 2


def test_a_source_with_nothing_usable_is_refused(tmp_path):
    (tmp_path / "a.pdf").write_bytes(b"%PDF-1.7")
    with pytest.raises(RefusedError, match=r"nothing to train on.*is a PDF"):
        survey(Source("papers", tmp_path))


def test_seen_knows_repeats_and_shares():
    marks = [fingerprint(Document("", line, str(line % 100))) for line in range(150)]
    with Seen() as seen:
        assert [seen.add(mark) for mark in marks] == [True] * 100 + [False] * 50
        ordered = sorted(set(marks))
        assert [seen.quantile(share) for share in (0, 0.1, 1)] == [ordered[i] for i in (0, 9, 99)]


def test_inspect_sums_up_several_files(tmp_path):
    (tmp_path / "a.csv").write_text("in,out\nQ,A\nlost,\nR,\x1b[2J\n")
    (tmp_path / "b.jsonl").write_text('{"in": "Q", "out": "A"}\n')
    arguments = [*map(str, sorted(tmp_path.glob("?.*"))), "--prompt", "in", "--answer", "out"]
    found = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)
    assert (found["kind"], found["records"], found["duplicates"]) == ("chat", 3, 1)
    assert found["preview"][0] == found["preview"][2] == "User: Q\nAssistant: A\n\n"
    assert [(skip["file"], skip["line"]) for skip in found["skips"]] == [("a.csv", 3)]
    shown = CliRunner().invoke(app, arguments).stdout
    assert "Skipped line 3" in shown
    assert "\x1b" not in shown
    assert "together" in str(CliRunner().invoke(app, arguments[:-2]).exception)


def test_reading_starts_without_the_heavy_libraries():
    code = "import sys, barnraise.cli.data, barnraise.data.survey; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pyarrow", "openpyxl", "PIL", "torch"}.intersection(modules)
