"""This module limits what one render of a template may spend, and prices operations in advance."""

import re
import string
import threading
import time
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, ValuesView
from functools import reduce
from typing import Any

MAX_STEPS = 200_000
MAX_VALUE_CHARACTERS = 16_000_000
MAX_BUILT_CHARACTERS = 64_000_000
# Steps differ in cost, so processor time backs them up. An ordinary render takes microseconds.
MAX_SECONDS = 2
_MAX_NUMBER_BITS = 4_096
_MAX_PATH_LENGTH = 60
_ITEM_CHARACTERS = 8
_COLLECTIONS = (list, tuple, KeysView, ValuesView, ItemsView)
_NUMBER = re.compile(r"\d{1,12}")
_ENDLESS = "takes too many steps, as a loop without end does"
_HUGE = "builds too large a value"


class OverBudgetError(Exception):
    """A render has spent too much. The message completes a sentence about the template."""


class _Meter(threading.local):
    def __init__(self) -> None:
        self.steps, self.characters, self.deadline = 0, 0, 0.0


_meter = _Meter()


def start() -> None:
    _meter.steps, _meter.characters, _meter.deadline = 0, 0, 0.0


def step() -> None:
    _meter.steps = steps = _meter.steps + 1
    if not steps % 32:
        now = time.thread_time()
        _meter.deadline = _meter.deadline or now + MAX_SECONDS
        if steps > MAX_STEPS or now > _meter.deadline:
            raise OverBudgetError(_ENDLESS)


def after_step(value: Any) -> Any:
    step()
    return value


def stepped(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        step()
        yield item


def spend(characters: int) -> None:
    _meter.characters = total = _meter.characters + characters
    if characters > MAX_VALUE_CHARACTERS or total > MAX_BUILT_CHARACTERS:
        raise OverBudgetError(_HUGE)


def paid(value: Any) -> Any:
    spend(len(value) if type(value) is str else size_of(value))
    return value


def printed(value: Any) -> Any:
    """Pay for a value that is printed, unless it is text, and return it.

    Text is paid for when the output is joined.
    """
    return value if type(value) is str else paid(value)


def added(*terms: Any) -> Any:
    if set(map(type, terms)) != {str}:
        step()
        return reduce(lambda total, term: paid(total + term), terms)
    spend(sum(map(len, terms)))
    return "".join(terms)


def size_of(value: Any) -> int:
    """Return roughly how long a value is in print.

    A list that holds one value many times counts it each time.
    """
    size, waiting = 0, [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, str | bytes):
            size += len(item)
        elif isinstance(item, int):
            size += 1 if item.bit_length() <= _MAX_NUMBER_BITS else MAX_BUILT_CHARACTERS
        elif isinstance(item, range):
            size += _ITEM_CHARACTERS * len(item)
        elif isinstance(item, (dict, *_COLLECTIONS)):
            step()
            size += _ITEM_CHARACTERS * len(item)
            waiting += [*item, *item.values()] if isinstance(item, dict) else item
        if size > MAX_VALUE_CHARACTERS:
            raise OverBudgetError(_HUGE)
    return size


def operation_cost(operator: str, left: Any, right: Any) -> int:
    if operator == "%" and isinstance(left, str):
        return percent_cost(left, right)
    if operator == "**" and isinstance(left, int) and isinstance(right, int):
        return MAX_BUILT_CHARACTERS + 1 if left.bit_length() * right > _MAX_NUMBER_BITS else 0
    if operator == "*":
        for repeated, count in ((left, right), (right, left)):
            if isinstance(count, int) and isinstance(repeated, str | bytes | list | tuple):
                return size_of(repeated) * max(count, 0)
    return 0


def percent_cost(pattern: Any, *values: Any, **named: Any) -> int:
    text = str(pattern)
    if re.search(r"[%)][-+ #.\d]{0,40}\*|[-+ #.\d]{41}\*", text):
        raise OverBudgetError("takes a width from a value, which is not allowed")
    return text.count("%") * (size_of((values, named)) + _widest(text))


def braces_cost(text: str, *values: Any, **named: Any) -> int:
    specifications = [spec for _, _, spec, _ in string.Formatter().parse(text) if spec is not None]
    if any("{" in spec for spec in specifications):
        raise OverBudgetError("takes a width from a value, which is not allowed")
    return len(specifications) * (size_of((values, named)) + _widest(" ".join(specifications)))


def _widest(text: str) -> int:
    """Return the largest number in a format, which bounds the width that the format can ask for.

    A number too long to be matched whole is too wide whatever its first digits are.
    """
    widths = (10**12 if len(n) == 12 else int(n) for n in _NUMBER.findall(text))
    return max(widths, default=0)


def _replace_cost(text: Any, old: Any = "", new: Any = "", *_: Any, **__: Any) -> int:
    return str(text).count(str(old)) * len(str(new))


def _search_cost(text: Any, *others: Any, **named: Any) -> int:
    """Return the cost of searching one text for another.

    Each character may be compared with each of the other's, but many comparisons fit in a
    nanosecond.
    """
    return size_of(text) * sum(map(size_of, (*others, *named.values()))) // 100


def _padding_cost(value: Any, *others: Any, **named: Any) -> int:
    return sum(abs(n) for n in (*others, *named.values()) if isinstance(n, int))


def _splitting_cost(text: Any, *_: Any, **__: Any) -> int:
    """Return the cost of splitting a text.

    A short piece takes far more memory than its characters do.
    """
    return 4 * size_of(text)


def _remainder_cost(value: Any, divisor: Any = 2, **_: Any) -> int:
    """Return the cost of a test that takes a remainder. On text, Python's `%` does formatting."""
    return operation_cost("%", value, divisor)


def _path_cost(position: int) -> Callable[..., int]:
    """Return a cost function that refuses too long a path of attributes, such as `a.b`.

    It is for filters that follow such a path for every item.
    """

    def cost(*args: Any, attribute: Any = "", **_: Any) -> int:
        path = args[position] if len(args) > position else attribute
        if len(str(path)) > _MAX_PATH_LENGTH:
            raise OverBudgetError("names too long an attribute")
        return 0

    return cost


def _indent_cost(text: Any, width: Any = 4, *_: Any, **__: Any) -> int:
    spend(_splitting_cost(text))
    return (len(str(text).splitlines()) + 1) * _width(width)


def json_cost(value: Any, indent: Any, separators: Any) -> int:
    """Return the cost of the indents and separators in a value's JSON.

    An indent is repeated for each level, so this is an estimate from the number of brackets.
    """
    if indent is None and separators is None:
        return 0
    text = repr(value)
    items = text.count(",") + text.count("[") + text.count("{") + 1
    return items * (_width(indent or 0) * min(items, 32) + size_of(separators))


def _width(width: Any) -> int:
    return abs(width) if isinstance(width, int) else len(width)


COSTS: dict[str, Callable[..., int]] = {
    "replace": _replace_cost,
    "format": percent_cost,
    "indent": _indent_cost,
    **dict.fromkeys(("center", "ljust", "rjust", "zfill"), _padding_cost),
    "round": lambda *args, **named: _padding_cost(*args, **named) ** 2,
    **dict.fromkeys(("split", "splitlines", "title", "wordcount"), _splitting_cost),
    "rsplit": lambda *args: _splitting_cost(*args) + _search_cost(*args),
    **dict.fromkeys(("odd", "even", "divisibleby"), _remainder_cost),
    **dict.fromkeys(("selectattr", "rejectattr"), _path_cost(1)),
    **dict.fromkeys(("unique", "min", "max"), _path_cost(2)),
    **dict.fromkeys(("sort", "map"), _path_cost(3)),
    **dict.fromkeys(("trim", "strip", "lstrip", "rstrip"), _search_cost),
    **dict.fromkeys(("rfind", "rindex", "rpartition"), _search_cost),
}
"""This table holds the cost functions of filters, tests and methods of text.

It lists those that can make or do far more than they are given.
"""
