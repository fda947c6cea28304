"""Choosing an encoding, a sheet or rows on a file's page, and what stored files keep."""

import gzip
from importlib import import_module

import pytest
from django.apps import apps

from barnraise.data.reading import read_records
from barnraise.protocol.sources import Layout, Skipped
from tests.data.test_archives import as_zip
from tests.data.test_tables import GRID, as_workbook
from tests.data.test_text import CZECH, TEXT, zip_with_unmarked_name
from tests.factories import work_off

migration = import_module("barnraise_web.projects.datasets.migrations.0004_record_encodings")


def test_the_page_asks_for_the_encoding_with_samples_and_then_for_the_rows(
    api, client, owner, project
):
    client.force_login(owner)
    table = f"question;answer;rating\nKdo?;<b>Ne;1\nKdo?;{CZECH.strip()};5\n"
    api("post", "files/?name=horses.csv", table.encode("cp1250"))
    work_off()
    address = project.files.get(name="horses.csv").get_absolute_url()
    page = client.get(address).text
    for shown in ("Pick encoding", 'name="encoding" value="windows-1250"', CZECH.strip()):
        assert shown in page

    assert client.post(address, {"encoding": "windows-1250"}).status_code == 302
    work_off()
    page = client.get(address).text
    for shown in ("Which rows", 'value="windows-1250" selected', 'value="auto" selected'):
        assert shown in page
    form = {"shape": "auto", "encoding": "windows-1250"}
    assert "rating &gt;= 4" in client.post(address, form | {"keep": "best"}).text
    assert client.post(address, form | {"keep": "rating > 3"}).status_code == 302
    work_off()
    survey = api("get", "files/horses.csv/").json()["survey"]
    assert (survey["records"], survey["skipped"], CZECH in survey["preview"][0]) == (1, 1, True)


def test_the_page_asks_for_the_encoding_of_names(api, client, owner, project):
    client.force_login(owner)
    api("post", "files/?name=a.zip", zip_with_unmarked_name("kůň.txt".encode("cp852")))
    work_off()
    address = project.files.get(name="a.zip").get_absolute_url()
    assert "kůň.txt" in client.get(address).text
    client.post(address, {"name_encoding": "cp852"})
    work_off()
    assert api("get", "files/a.zip/").json()["state"] == "ready"


def test_the_page_asks_for_a_sheet(api, client, owner, project):
    client.force_login(owner)
    api("post", "files/?name=a.xlsx", as_workbook(May=GRID, June=GRID[:2]))
    work_off()
    address = project.files.get(name="a.xlsx").get_absolute_url()
    page = client.get(address).text
    assert all(shown in page for shown in ("Pick sheet", "Which sheet", 'name="sheet"'))
    client.post(address, {"sheet": "June"})
    work_off()
    assert api("get", "files/a.xlsx/").json()["survey"]["records"] == 1


def stored(project, name, content, **fields):
    blob = project.store.put([content])
    file = project.files.create(name=name, state="ready", **dict(blob), **fields)
    migration.record_encodings(apps, None)
    file.refresh_from_db()
    return file


@pytest.mark.parametrize(
    ("name", "content", "copies", "encoding"),
    [
        ("a.txt", TEXT.encode(), 1, None),
        ("a.txt", TEXT.encode("utf-32"), 1, None),
        ("a.txt", TEXT.encode("cp1252"), 1, "windows-1252"),
        ("a.txt.gz", gzip.compress(TEXT.encode("cp1252")), 1, "windows-1252"),
        ("download", TEXT.encode("utf-16be"), 1, "utf-16be"),
        (
            "a.zip",
            as_zip(dict.fromkeys(["a.txt", "b.txt"], TEXT.encode("cp1252"))),
            2,
            "windows-1252",
        ),
        (
            "a.zip",
            as_zip({f"{name}.txt": TEXT.encode(name) for name in ("utf-8", "cp1252", "utf-16le")}),
            3,
            {"cp1252.txt": "windows-1252", "utf-16le.txt": "utf-16le"},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_stored_file_keeps_the_reading_that_was_guessed(
    client, owner, project, name, content, copies, encoding
):
    file = stored(project, name, content)
    assert (file.state, file.layout) == ("ready", Layout(encoding=encoding))
    assert [record.text for record in read_records(file.source)] == [TEXT] * copies
    if isinstance(encoding, dict):
        client.force_login(owner)
        assert 'value="own" selected' in client.get(file.get_absolute_url()).text
        client.post(file.get_absolute_url(), {"encoding": "own", "licence": "MIT"})
        file.refresh_from_db()
        assert (file.licence, file.layout.encoding) == ("MIT", encoding)


def test_a_stored_zip_keeps_its_names_and_what_was_withdrawn(project):
    content = zip_with_unmarked_name("café.txt".encode("cp437"))
    file = stored(project, "a.zip", content, withdrawn=[{"part": "café.txt", "lines": None}])
    (item,) = read_records(file.source)
    assert (type(item), item.part) == (Skipped, "café.txt")
