"""This module reads JSON Lines, a JSON array, or an object around an array.

A file's name does not tell which of these it is.
"""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import ijson

from barnraise.data.files import File
from barnraise.data.formats import suffix_of
from barnraise.data.notes import MAX_COLUMNS, Notes
from barnraise.data.refusals import RowError, listed, quoted, refuse
from barnraise.data.tables import frames, rows
from barnraise.data.tables.frames import Events, Orient
from barnraise.data.tables.rows import (
    MAX_ROW_CHARACTERS,
    TOO_LONG,
    Row,
    Rows,
    key_of,
    lines_of,
    table_text,
)

MAX_DEPTH = 100
_SAMPLE_LINES = 20
_FEED = re.compile(r"[^\n]{1,65536}\n?|\n")
_COMMENTS = re.compile(r"\A(?:\s*+(?://[^\n]*|/\*.*?\*/))+", re.DOTALL)
_WRAPPERS = ("data", "rows", "records", "examples", "items", "samples", "texts", "documents")
# Python writes a missing number as NaN, which JSON does not have.
_NOT_A_NUMBER = re.compile(r'(?<=[^\\]": )NaN(?=\s*[,}]|$)')
_ESCAPE = re.compile(r"\\(?:\\|ud[89ab]..\\ud[c-f]..|(?P<half>ud[89a-f]..))", re.IGNORECASE)
_PAIR_LENGTH = 12  # Of two escapes, which may lie in two pieces.
_OPENINGS, _CLOSINGS = ("start_map", "start_array"), ("end_map", "end_array")
_parse = json.JSONDecoder(strict=False).decode


def read_json(file: File, notes: Notes) -> Rows:
    pieces = table_text(file)
    start = next(pieces, "")
    pieces = chain([start], pieces)
    start = _COMMENTS.sub("", start)
    if _is_lines(start, suffix_of(file.name) not in (".json", "")):
        notes.say("Read as JSON Lines.")
        return _lines(pieces)
    if start.lstrip().startswith("["):
        notes.say("Read as a JSON array.")
        return _values(_events(pieces, file.name), 1)
    if orient := frames.orient_of(_events(pieces, file.name)):
        notes.say(f"Read as JSON, as pandas writes it with the orient {quoted(orient)}.")
        return _frame(file, orient)
    key = _wrapped(_events(table_text(file), file.name), file.name)
    events = _events(table_text(file), file.name)
    if key is None:
        notes.say("Read as JSON, with a record for each object.")
        return _values(events, 0)
    notes.say(f"Read as JSON, from the array {quoted(key)}.")
    return _values(_under(events, key), 2)


def _frame(file: File, orient: Orient) -> Rows:
    def events() -> Events:
        return _events(table_text(file), file.name)

    if orient == "index":
        return _values((each for each in events() if each[1:3] != (1, "map_key")), 1)
    if orient == "split":
        header = (name for _, name in _built(_under(events(), "columns"), 2))
        cells = (row for _, row in _built(_under(events(), "data"), 2))
        return frames.from_lists(islice(header, MAX_COLUMNS + 1), cells)
    builder = ijson.ObjectBuilder()
    for _, _, event, value in frames.spend_on(events(), file.name):
        builder.event(event, value)
    return frames.from_columns(builder.value)


def _is_lines(start: str, named_so: bool) -> bool:
    lines = [line.rstrip() for line in start.lstrip().split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]]
    first, *others = [line for line in lines if line] or [""]
    if first.endswith(("[", "{")):
        return False
    if first.startswith("["):
        return bool(others) and isinstance(_row(first), dict)
    whole = any(line[0] == "{" and isinstance(_row(line), dict) for line in others)
    return named_so or whole or (bool(others) and isinstance(_row(first), dict))


def _lines(pieces: Iterable[str]) -> Rows:
    for number, line in enumerate(lines_of(pieces), 1):
        if not line.isspace():
            yield number, _row(line)


def _row(line: str) -> Row | RowError:
    if len(line) > MAX_ROW_CHARACTERS:
        return RowError(TOO_LONG)
    try:
        return _as_row(_parse(line.rstrip(", \t\n")))
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        return RowError(f"It is not valid JSON: {cause} at character {error.pos + 1:,}.")
    except (RecursionError, ValueError):
        return RowError("It is nested too deeply, or holds too long a number.")


def _as_row(value: Any) -> Row | RowError:
    if isinstance(value, dict):
        return value
    if isinstance(value, str):
        return {"text": value}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return {"messages": value}
    if isinstance(value, list) and value:  # As pandas writes its bare values.
        return {f"column {number}": cell for number, cell in enumerate(value, 1)}
    return value if isinstance(value, RowError) else RowError("It is not a JSON object.")


def _events(pieces: Iterable[str], name: str) -> Events:
    """Yield the JSON's events, each with its line and its depth.

    The parser, ijson, does not report lines, so it is fed one line at a time.
    """
    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, multiple_values=True, allow_comments=True)
    line, depth, waiting = 1, 0, 0
    try:
        for text in chain(chain.from_iterable(map(_feeds, pieces)), [" "]):
            parser.send(text.encode())
            waiting = 0 if events else waiting + len(text)
            for event, value in events:
                depth -= event in _CLOSINGS
                yield line, depth, event, value
                depth += event in _OPENINGS
                if depth > MAX_DEPTH:
                    refuse(f"{name}, line {line:,}, is nested over {MAX_DEPTH} deep. Flatten it.")
            if waiting > MAX_ROW_CHARACTERS:
                refuse(f"{name}, line {line:,}: {TOO_LONG} Split it into several records.")
            events.clear()
            line += text.endswith("\n")
        parser.close()
    except ijson.JSONError as error:
        cause = str(error).partition("\n")[0].rpartition("error: ")[2].rstrip(".")[:100]
        cause = "it is cut short" if "EOF" in cause else cause
        refuse(f"{name}, line {line:,}, is not valid JSON: {cause}. Mend it, or export it again.")
    except (ValueError, ArithmeticError):
        refuse(f"{name}, line {line:,}, holds a broken escape or too long a number. Mend it.")


def _feeds(piece: str) -> list[str]:
    def mended(escape: re.Match[str]) -> str:
        """Replace the escape of half a character with that of a zero byte.

        Otherwise ijson would guess at the character, whereas a row with a zero byte is skipped.
        """
        is_inside = _PAIR_LENGTH <= escape.start() <= len(piece) - _PAIR_LENGTH
        return "\\u0000" if escape["half"] and is_inside else escape[0]

    piece = _ESCAPE.sub(mended, piece)
    return _FEED.findall(_NOT_A_NUMBER.sub("null", piece) if "NaN" in piece else piece)


def _wrapped(events: Events, name: str) -> str | None:
    """Return the key of the array that holds the records, or None if the object is a record."""
    arrays: dict[str, None] = {}
    key, opened, is_record, objects = "", False, False, 0
    for _, depth, event, value in events:
        objects += depth == 0 and event == "start_map"
        if objects > 1 or len(arrays) > MAX_COLUMNS:
            return None
        if depth == 1 and event == "map_key":
            key = value
        elif depth == 1 and event == "string":
            is_record |= key_of(key) in (*rows.PROMPTS, *rows.ANSWERS, *rows.TEXTS)
        elif depth == 3 and event == "map_key" and key in arrays:
            is_record |= key_of(value) in ("role", "from") and key_of(key) in rows.USUAL
        elif opened and (event in _OPENINGS or (event == "string" and key_of(key) in _WRAPPERS)):
            arrays[key] = None
        opened = depth == 1 and event == "start_array"
    usual = [key for key in arrays if key_of(key) in _WRAPPERS]
    if not usual and (is_record or not arrays):
        return None
    if len(usual or arrays) > 1:
        refuse(f"{name} holds several arrays: {listed(arrays)}. Save each as a file of its own.")
    return next(iter(usual or arrays))


def _under(events: Events, wanted: str) -> Events:
    key = None
    for line, depth, event, value in events:
        if depth == 1 and event == "map_key":
            key = value
        elif key == wanted:
            yield line, depth, event, value


def _values(events: Events, level: int) -> Rows:
    return ((line, _as_row(value)) for line, value in _built(events, level))


def _built(events: Events, level: int) -> Iterator[tuple[int, Any]]:
    """Yield the values at one depth, each with its line. A value that is too long is a RowError."""
    builder, first, length = ijson.ObjectBuilder(), 0, 0
    for line, depth, event, value in events:
        if depth < level:
            continue
        first = first or line
        length += len(value) if isinstance(value, str) else 4
        if length <= MAX_ROW_CHARACTERS:
            builder.event(event, value)
        if depth == level and event not in _OPENINGS:
            yield (first, RowError(TOO_LONG) if length > MAX_ROW_CHARACTERS else builder.value)
            builder, first, length = ijson.ObjectBuilder(), 0, 0
