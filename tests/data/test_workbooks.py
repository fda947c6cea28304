"""A workbook is read as it is shown."""

import io
import re
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.styles import Font
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from barnraise.data.reading import UnclearLayoutError
from barnraise.protocol.errors import RefusedError
from tests.data.test_archives import as_zip
from tests.data.test_tables import as_workbook, chat, read

__all__ = ["read"]

MOMENT = datetime.combine(date(2024, 2, 9), time(15, 4, 5))


def saved(book):
    book.save(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize(
    ("value", "code", "shown"),
    [
        (0.125, "0.0%", "12.5%"),
        (93, "00000", "00093"),
        (2.675, "0.00", "2.68"),
        (0.5, "#.##", ".5"),
        (-0.001, "0.00", "0.00"),
        (1234567.891, "#,##0.00", "1,234,567.89"),
        (-1234.5, '"$"#,##0.00', "-$1,234.50"),
        (-12, "#,##0_);[Red](#,##0)", "(12)"),
        (0, '_("$"* #,##0_);_("$"* \\(#,##0\\);_("$"* "-"??_);_(@_)', "$-"),
        (9.5, "#,##0.00\\ [$€-407]", "9.50 €"),
        (2_500_000, '0.0,,"M"', "2.5M"),
        (5, '0.0 "mg/d"', "5.0 mg/d"),
        (7.25, 'General" kg"', "7.25 kg"),
        (5551234567, "[<=9999999]###-####;(###) ###-####", "(555) 123-4567"),
        (0.00099996, "0.00E+00", "1.00E-03"),
        (45_600, "##0.0E+0", "45.6E+3"),
        (1.5, "# ?/?", "1 1/2"),
        (0.3, "?/8", "2/8"),
        (12345678901234, "General", "12345678901234"),
        (0.000012, "General", "0.000012"),
        (12, "@", "12"),
        ("b7", '"Plot "@', "Plot b7"),
        ("b7", '0.0;-0.0;0;"<"@">"', "<b7>"),
        ("b7", '0.0 "kg"', "b7"),
        (MOMENT, "mmmm yyyy", "February 2024"),
        (MOMENT, "DD.MM.YYYY", "09.02.2024"),
        (MOMENT, "[$-409]dddd, mmm d, yy h:mm AM/PM;@", "Friday, Feb 9, 24 3:04 PM"),
        (MOMENT, "mm-dd-yy", "2024-02-09"),
        (time(0, 3, 7, 250_000), "mm:ss.00", "03:07.25"),
        (timedelta(hours=30, minutes=5), "[h]:mm", "30:05"),
    ],
)
def test_a_cell_has_its_number_format(read, value, code, shown):
    sheet = (book := openpyxl.Workbook()).active
    sheet.append(["question", "answer"])
    sheet.append(["Q", value])
    sheet["B2"].number_format = code
    assert read("a.xlsx", saved(book)) == [chat("Q", shown)]


def test_the_second_row_of_a_header_is_not_learnt_as_a_record(read):
    sheet = (book := openpyxl.Workbook()).active
    for row in (["question", "options", None, "answer"], [None, "A", "B"], ["Q", "x", "y", "B"]):
        sheet.append(row)
    for cells in ("A1:A2", "B1:C1", "D1:D2"):
        sheet.merge_cells(cells)
    with pytest.raises(RefusedError, match="a header of two rows"):
        read("a.xlsx", saved(book))


def test_a_merged_cell_belongs_to_each_row_that_it_covers(read):
    sheet = (book := openpyxl.Workbook()).active
    for row in [
        ["Survey"],
        ["context", "question", "answer"],
        ["C", "Q1", "A"],
        [None, "Q2"],
        [],
        [None, "Q3", "B"],
    ]:
        sheet.append(row)
    for cells in ("A1:C1", "A3:A5", "C3:C4"):
        sheet.merge_cells(cells)
    assert read("a.xlsx", saved(book)) == [
        chat("Q1\n\nC", "A"),
        chat("Q2\n\nC", "A"),
        chat("Q3", "B"),
    ]


def with_shared_strings(content):
    """As Excel writes texts. openpyxl puts them within their cells."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    texts = []

    def shared(cell):
        texts.append(f"<si>{cell[1]}</si>")
        return f't="s"><v>{len(texts) - 1}</v>'

    sheet, kinds = "xl/worksheets/sheet1.xml", "[Content_Types].xml"
    parts[sheet] = re.sub(r't="inlineStr"><is>(.*?)</is>', shared, parts[sheet])
    assert texts
    parts["xl/sharedStrings.xml"] = f'<sst xmlns="{SHEET_MAIN_NS}">{"".join(texts)}</sst>'
    listing = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{SHARED_STRINGS}"/>'
    parts[kinds] = parts[kinds].replace("</Types>", f"{listing}</Types>")
    return as_zip({name: text.encode() for name, text in parts.items()})


def run(text, **font):
    return TextBlock(InlineFont(**font), text)


@pytest.mark.parametrize("stored", [bytes, with_shared_strings])
@pytest.mark.parametrize(
    ("runs", "shown"),
    [
        (["3 x 10", run("-4", vertAlign="superscript"), " M"], "3 x 10⁻⁴ M"),
        (["H", run("2", vertAlign="subscript"), run("O", b=True)], "H₂O"),
        (["V", run("max", vertAlign="subscript")], "V_(max)"),
        (["the 2", run("nd", vertAlign="superscript")], "the 2nd"),
    ],
)
def test_raised_and_lowered_text_keeps_its_meaning(read, stored, runs, shown):
    sheet = (book := openpyxl.Workbook()).active
    sheet.append(["question", "answer"])
    sheet.append(["Q", CellRichText(runs)])
    assert read("a.xlsx", stored(saved(book))) == [chat("Q", shown)]


@pytest.mark.parametrize("stored", [bytes, with_shared_strings])
def test_hidden_and_struck_out_rows_are_skipped_with_the_reason(read, stored):
    sheet = (book := openpyxl.Workbook()).active
    sheet.append(["question", "answer"])
    for number in range(2, 252):
        sheet.append(["Q", "Filtered"])
        sheet.row_dimensions[number].hidden = True
    for answer in ("Old", CellRichText([run("7", strike=True), "8"]), "A"):
        sheet.append(["Q", answer])
    sheet["B252"].font = Font(strike=True)
    *hidden, whole, partly, kept = read("a.xlsx", stored(saved(book)))
    assert ["hidden" in row.reason for row in hidden] == [True] * 250
    assert [(row.line, "struck out" in row.reason) for row in (whole, partly)] == [
        (252, True),
        (253, True),
    ]
    assert kept == chat("Q", "A")


@pytest.mark.parametrize("header", [["question", "answer"], ["Prompt", "Response", "id"]])
def test_a_second_sheet_that_could_be_read_as_well_is_asked_about(read, header):
    sheets = {"May": [["question", "answer"], ["Q", "A"]], "Notes": [["By hand"], ["in 2020"]]}
    assert read("a.xlsx", as_workbook(**sheets)) == [chat("Q", "A")]
    book = as_workbook(**sheets, June=[header, ["R", "B"]])
    for name, content in (("a.xlsx", book), ("a.zip", as_zip({"a.xlsx": book}))):
        with pytest.raises(UnclearLayoutError, match=r"'May', 'June'.*--sheet") as asked:
            read(name, content)
        assert asked.value.question == "sheet"
        assert read(name, content, sheet="June") == [chat("R", "B")]
