"""This module gives the text that a workbook's cell shows: its last calculated value, formatted.

When it streams a sheet, openpyxl drops which rows are hidden, and what is raised, lowered or struck
out within a text. So its two parsers are extended here.
"""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import Element

from openpyxl.cell.cell import ERROR_CODES
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import WorkSheetParser
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from barnraise.data.tables.number_formats import general, shown, shown_text

_SHARED, _INLINE, _RUN, _TEXT, _FONT, _STRIKE, _HEIGHT = (
    f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("si", "is", "r", "t", "rPr", "strike", "vertAlign")
)
_YES = ("1", "true")
_SCRIPTS = {
    "superscript": ("^", dict(zip("0123456789+-\u2212=()n", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁼⁽⁾ⁿ", strict=True))),
    "subscript": ("_", dict(zip("0123456789+-\u2212=()", "₀₁₂₃₄₅₆₇₈₉₊₋₋₌₍₎", strict=True))),
}
_SAME_AT_ANY_HEIGHT = ("", "st", "nd", "rd", "th", "®", "™", "©", "°", "*")
# These two show as each reader's own country writes dates, so no one spelling is the file's.
_LOCAL_DATES = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}


class Struck(str):
    """A struck text has a line through it, or through a part of it."""

    __slots__ = ()


class ShownRow(NamedTuple):
    number: int
    cells: list[str]
    is_hidden: bool


def open_book(stream: IO[bytes]) -> Any:
    reader = _BookReader(stream, read_only=True, data_only=True, keep_links=False)
    reader.read()
    return reader.wb


def shown_rows(sheet: Any) -> Iterator[ShownRow]:
    book = sheet.parent
    with sheet._get_source() as source:
        formats = book._date_formats, book._timedelta_formats
        parser = _SheetParser(source, sheet._shared_strings, True, book.epoch, *formats)
        for number, found in parser.parse():
            cells = [""] * max((cell["column"] for cell in found), default=0)
            for cell in found:
                if cell["value"] is not None:
                    cells[cell["column"] - 1] = _text(ReadOnlyCell(sheet, **cell))
            size = parser.row_dimensions.pop(str(number), {})
            yield ShownRow(number, cells, size.get("hidden") in _YES or size.get("ht") == "0")


class _BookReader(ExcelReader):
    def read_strings(self) -> None:
        if (part := self.package.find(SHARED_STRINGS)) is None:  # type: ignore[no-untyped-call]
            return
        with self.archive.open(part.PartName[1:]) as source:
            for _, element in iterparse(source):
                if element.tag == _SHARED:
                    self.shared_strings.append(_rich_text(element))
                    element.clear()


class _SheetParser(WorkSheetParser):
    def parse_cell(self, element: Element) -> Any:
        if (inline := element.find(_INLINE)) is None:
            return super().parse_cell(element)
        element.remove(inline)
        return super().parse_cell(element) | {"value": _rich_text(inline)}


def _text(cell: Any) -> str:
    value, code = cell.value, cell.number_format
    if isinstance(value, str):
        text = "" if value in ERROR_CODES else shown_text(unescape(value), code)
    elif isinstance(value, bool):
        text = str(value).upper()
    elif code == "General" and isinstance(value, int | float):
        text = general(value)
    else:
        text = shown(value, _LOCAL_DATES.get(code, code))
    return (
        Struck(text) if text.strip() and (isinstance(value, Struck) or cell.font.strike) else text
    )


def _rich_text(element: Element) -> str:
    text = element.findtext(_TEXT, "")
    runs = [(_setting(run, _HEIGHT), run.findtext(_TEXT, ""), run) for run in element.findall(_RUN)]
    for height, group in groupby(runs, itemgetter(0)):
        text += _at_height("".join(words for _, words, _ in group), height)
    is_struck = any(words.strip() and _setting(run, _STRIKE) in _YES for _, words, run in runs)
    return Struck(text) if is_struck else text


def _setting(run: Element, tag: str) -> str:
    setting = run.find(f"{_FONT}/{tag}")
    return "" if setting is None else setting.get("val", "true")


def _at_height(text: str, height: str) -> str:
    """Write a superscript or subscript in Unicode's signs, or else as in `x^(ab)` and `K_m`."""
    if height not in _SCRIPTS or (core := text.strip()) in _SAME_AT_ANY_HEIGHT:
        return text
    mark, signs = _SCRIPTS[height]
    if signs.keys() >= set(core):
        return text.replace(core, "".join(map(signs.__getitem__, core)))
    return text.replace(core, mark + (core if len(core) == 1 else f"({core})"))
