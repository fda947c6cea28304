import csv
import gzip
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from barnraise.data.reading import Notes, UnclearLayoutError, check_head, read_records
from barnraise.data.records import Chat, Source
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.sources import Layout, Skipped

PAIRS = [
    ("Café, or \u201ctea\u201d?", 'Say "both";\nthen pay 5 €.'),
    ("2 + 2", "4"),
    ("NA", "null"),
]
ROWS = [{"question": question, "answer": answer} for question, answer in PAIRS]
GRID = [("question", "answer"), *PAIRS]
STORY = "A story that is a good deal longer than the title which stands beside it."


def as_csv(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def as_workbook(**sheets):
    book, content = openpyxl.Workbook(write_only=True), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def as_parquet(rows):
    content = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), content, row_group_size=2)
    return content.getvalue()


def chat(*contents):
    return [
        {"role": ("user", "assistant")[index % 2], "content": content}
        for index, content in enumerate(contents)
    ]


def short(value):
    return value[:24] if isinstance(value, str) else ""


@pytest.fixture
def read(tmp_path):
    def read(name, content, notes=None, **layout):
        path = tmp_path / "0a1b2c"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [
            item
            if isinstance(item, Skipped)
            else item.turns
            if isinstance(item, Chat)
            else item.text
            for item in read_records(Source(name, path, Layout(**layout)), notes)
        ]

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", as_csv(GRID)),
        ("download", as_csv(GRID)),
        *(("a.csv", as_csv(GRID).encode(name)) for name in ("utf-16", "utf-8-sig")),
        *(("a.csv", as_csv(GRID, delimiter=separator)) for separator in ";\t|"),
        ("a.csv", "sep=;\r\n" + as_csv(GRID, delimiter=";")),
        ("a.CSV", as_csv([("Export", "May"), (), (" Question", "ANSWER ", ""), ("", ""), *PAIRS])),
        ("a.csv", as_csv([("", "answer", "question"), *((1, a, q) for q, a in PAIRS)])),
        ("a.tsv.gz", gzip.compress(as_csv(GRID, delimiter="\t").encode())),
        ("a.jsonl", "\n" + as_lines(ROWS).replace("\n", "\r\n\r\n")),
        ("a.json", as_lines(ROWS)),
        ("a.json", f"```json\n// Mine\n{json.dumps(ROWS, indent=1)}\n```\n"),
        ("a.jsonl", json.dumps(ROWS)),
        ("download", json.dumps(ROWS, indent=2, ensure_ascii=False).encode("utf-16")),
        ("a.jsonl", "".join(json.dumps(row, indent=1) for row in ROWS)),
        ("a.json", json.dumps({"tags": ["x"], "data": ROWS, "authors": [{"name": "y"}]})),
        ("a.json", json.dumps({"train": [row | {"score": float("nan")} for row in ROWS]})),
        ("a.jsonl.zst", b"".join(zstandard.compress(as_lines([row]).encode()) for row in ROWS)),
        ("a.xlsx", as_workbook(About=[["Notes"], [STORY]], Data=[["Title"], [], *GRID])),
        ("download", as_workbook(Data=[GRID[0], PAIRS[0], ("2 + 2", 4.0), PAIRS[2]])),
        ("a.parquet", as_parquet(ROWS)),
        ("a.parquet.gz", gzip.compress(as_parquet(ROWS))),
    ],
    ids=short,
)
def test_however_it_was_saved_a_table_gives_the_same_records(read, name, content):
    assert read(name, content) == [chat(*pair) for pair in PAIRS]


SYSTEM = [{"role": "system", "content": "S"}]
PARTS = [
    {"role": t["role"], "content": [{"type": "text", "text": t["content"]}]} for t in chat(*"QA")
]
SHAREGPT = [{"from": who, "value": "QAR"[i]} for i, who in enumerate(["human", "gpt", "human"])]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"id": 1, "text": "T"}, ["T"]),
        ("T", ["T"]),
        ({"title": "Tale", "prompt": STORY}, [STORY]),
        ({"Prompt": "Q", "completion": " A", "System Prompt": "S"}, [SYSTEM + chat("Q", "A")]),
        ({"input": "Q", "output": "  if a:\n    b"}, [chat("Q", "  if a:\n    b")]),
        ({"instruction": "Q", "input": "I", "output": "A", "text": "x"}, [chat("Q\n\nI", "A")]),
        ({"instruction": "Q", "output": "A", "history": [["P", "B"]]}, [chat(*"PBQA")]),
        (
            {"instruction": "Q", "instances": [{"input": "I", "output": "A"}, {"output": "B"}]},
            [chat("Q\n\nI", "A"), chat("Q", "B")],
        ),
        ({"conversations": SHAREGPT, "system": "S"}, [SYSTEM + chat("Q", "A")]),
        ({"messages": PARTS, "prompt": "Q"}, [chat("Q", "A")]),
        ({"log": json.dumps(chat("Q", "A"))}, [chat("Q", "A")]),
        ({"messages": str(chat("Q", "A"))}, [chat("Q", "A")]),
        ({"prompt": chat("Q"), "completion": chat("Q", "A")[1:]}, [chat("Q", "A")]),
    ],
)
def test_the_usual_shapes_are_recognised(read, row, expected):
    assert read("a.jsonl", as_lines([row])) == expected
    assert read("a.json", json.dumps(row if isinstance(row, dict) else [row], indent=1)) == expected


@pytest.mark.parametrize(
    "columns",
    [
        ["left", "right"],
        ["problem", "solution", "answer"],
        ["text", "answer"],
        ["role", "content"],
        ["text", "text"],
    ],
)
def test_an_unclear_shape_is_not_guessed_at(read, columns):
    with pytest.raises(UnclearLayoutError, match="Choose") as refusal:
        read("a.csv", as_csv([columns, [STORY] * len(columns)]))
    assert len(refusal.value.columns) == len(columns)


def test_a_layout_names_columns_or_gives_templates(read):
    table, notes = as_csv([["Title"], ["Source Text", "Ziel"], ["cat", "Katze"]]), Notes()
    assert read("a.csv", table, notes, text="ZIEL") == ["Katze"]
    assert notes.columns == ["Source Text", "Ziel"]
    assert "header is on line 2" in " ".join(notes.reading)
    assert read("a.csv", table, text="{{ row['Source Text'] }}={{ Ziel }}") == ["cat=Katze"]
    given = {"prompt": "Say {{ source_text }}", "answer": "ziel", "system": "{{ 'S' }}"}
    assert read("a.csv", table, **given) == [SYSTEM + chat("Say cat", "Katze")]
    book = as_workbook(One=GRID, Two=[["text"], ["T"]])
    assert read("a.xlsx", book, sheet="two") == ["T"]
    for name, content, layout, cause in [
        ("a.csv", table, {"text": "goal"}, "no column 'goal'"),
        ("a.csv", table, {"text": "{{ goal }}"}, "'goal' is undefined"),
        ("a.csv", table, {"text": "{{ ziel.__class__ }}"}, "sandbox"),
        ("a.xlsx", book, {"sheet": "Three"}, "'One', 'Two'"),
    ]:
        with pytest.raises(RefusedError, match=cause):
            read(name, content, **layout)


def test_quotation_marks_in_unquoted_tsv_are_text(read):
    texts = ['"Run," she said.', '"An open one', "plain"]
    assert read("a.tsv", "".join(f"{text}\tx\n" for text in ["text", *texts]), text="text") == texts


@pytest.mark.parametrize(
    ("name", "content", "skips"),
    [
        (
            "a.csv",
            as_csv(GRID) + '\nq,\nq,a,b\n"q"x,a\nquestion,answer\n' + as_csv(PAIRS),
            {7: "empty", 8: "3 cells", 9: "quotation mark", 10: "repeats the header"},
        ),
        (
            "a.jsonl",
            '{"question": \n\n'
            + as_lines([*ROWS, 7, {"question": "\ud800", "answer": "A"}, *ROWS]),
            {1: "not valid JSON", 6: "not a JSON object", 7: "half a character"},
        ),
        ("a.json", json.dumps([*ROWS, {"question": "Q"}, *ROWS], indent=1), {14: "'answer'"}),
        ("a.json", json.dumps([*ROWS, ROWS[0] | {"answer": "\ud83d"}, *ROWS]), {1: "half a"}),
        ("a.xlsx", as_workbook(Data=[*GRID, [], ["Q", "#N/A"], *PAIRS]), {6: "empty"}),
        ("a.parquet", as_parquet([*ROWS, {"question": "Q"}, *ROWS]), {4: "empty"}),
    ],
    ids=short,
)
def test_a_bad_row_is_skipped_with_its_line(read, name, content, skips):
    items = read(name, content)
    found = {item.line: item.reason for item in items if isinstance(item, Skipped)}
    assert found.keys() == skips.keys()
    assert all(cause in found[line] for line, cause in skips.items())
    assert len(items) - len(skips) == 2 * len(PAIRS)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "question,answer\n", "only a header"),
        ("a.csv", f"{STORY}\n{STORY}!\n", "no header"),
        ("a.csv", "question,answer\nq,a\nq,\nq,\n", "mostly bad rows.*Line 3"),
        ("a.jsonl", as_lines([{"messages": [{"role": "x", "content": "y"}]}]), "role 'x'"),
        ("a.json", json.dumps(ROWS, indent=1)[:-9], "cut short"),
        ("a.json", '[\n{"text": "a"}\n{"text": "b"}]', "line 3"),
        ("a.json", "[" * 5_000, "nested"),
        ("a.json", json.dumps({"train": ROWS, "test": ROWS}), "several arrays"),
        ("a.csv.gz", gzip.compress(as_csv(GRID).encode())[:-9], "cut short"),
        ("a.csv.zst", zstandard.compress(as_csv(GRID).encode())[:-9], "cut short"),
        ("a.parquet", as_parquet(ROWS)[:-9], "cut short"),
        ("a.xlsx", as_workbook(Data=GRID)[:-99], "damaged"),
        ("a.txt", " \n\n", "empty"),
    ],
    ids=short,
)
def test_an_unusable_file_is_refused_with_its_cause(read, name, content, cause):
    with pytest.raises(RefusedError, match=f"{name}.*{cause}"):
        read(name, content)


@pytest.mark.parametrize(
    ("name", "head", "cause"),
    [
        ("a.csv", b"", "empty"),
        ("a.txt", b"%PDF-1.7", "PDF"),
        ("a", b"PK\x03\x04" + bytes(26) + b"[Content_Types].xml word/document.xml", "Word"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "xlsx"),
        ("a.bin", b"\x80\x04\x95", "pickle"),
        ("a.pt", b"PK\x03\x04" + bytes(26) + b"archive/data.pkl", "pickle"),
        ("a.csv", b"<!DOCTYPE html>", "web page"),
        ("a.parquet", b"version https://git-lfs.github.com", "Git LFS"),
        ("a.zip", b"Not found", "is not"),
        ("a.png", b"\x89PNG", "Zip the pictures"),
    ],
)
def test_what_can_never_be_read_is_refused_from_its_head(name, head, cause):
    with pytest.raises(RefusedError, match=cause):
        check_head(head, name)


def test_unknown_names_over_rows_that_all_hold_a_comma_are_still_the_header(tmp_path):
    (tmp_path / "a.csv").write_text("Frage;Antwort\n" + "Wer?;Ja, der Schmied.\n" * 9)
    with pytest.raises(UnclearLayoutError) as refusal:
        list(read_records(Source("a.csv", tmp_path / "a.csv")))
    assert refusal.value.columns == ["Frage", "Antwort"]
