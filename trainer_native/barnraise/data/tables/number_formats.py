"""This module writes a number, a date or a text as Excel shows it under a format, in English.

See ECMA-376-1, 18.8.31.
"""

import operator
import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache

from barnraise.data.refusals import refuse
from barnraise.data.tables.rows import MAX_ROW_CHARACTERS

_MAX_FORMAT_LENGTH = 255  # As in Excel.
_LEAST_WITHOUT_EXPONENT = 1e-9
_TOKEN = re.compile(
    r'"[^"]*"?|[\\_*].|\[[^\]]*\]|general|am/pm|a/p|e[-+]|y+|m+|d+|h+|s+|.', re.IGNORECASE
)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(-?\d+(?:\.\d+)?)\]")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    ">": operator.gt,
    ">=": operator.ge,
    "<>": operator.ne,
}
_ELAPSED = re.compile(r"\[(h+|m+|s+)\]")
_SECONDS = {"h": 3_600, "m": 60, "s": 1}
_PLACES = ("0", "#", "?")
_EXACT = Context(prec=1_000, rounding=ROUND_HALF_UP)
_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July", "August", "September"),
    *("October", "November", "December"),
)
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_EPOCH = datetime.combine(date(1899, 12, 31), time())

Tokens = tuple[str, ...]
Moment = datetime | date | time | timedelta


def shown(value: float | Moment, code: str) -> str:
    sections = [each for each in _sections(code[:_MAX_FORMAT_LENGTH])[:3] if "@" not in each]
    if not sections:
        return shown_text(general(value) if isinstance(value, float) else str(value), code)
    if not isinstance(value, int | float):
        return _moment(value, sections[0]).strip()
    tokens, sign = _section_for(value, sections)
    text = _number(Decimal(f"{abs(value):.15g}"), tokens).strip()
    return sign * bool(re.search("[1-9]", text)) + text


def shown_text(text: str, code: str) -> str:
    """Return a text as a format shows it.

    The format's section for text is the fourth, or else a last one that has an @ in it.
    """
    *others, last = _sections(code[:_MAX_FORMAT_LENGTH])
    if not text or (len(others) < 3 and "@" not in last):
        return text
    pieces = [text if token.lower() in ("@", "general") else _literal(token) for token in last]
    if sum(map(len, pieces)) > max(len(text), MAX_ROW_CHARACTERS):
        refuse(f"A cell's format makes it over {MAX_ROW_CHARACTERS:,} characters long.")
    return "".join(pieces)


def general(value: float) -> str:
    """Write a number in the General format, but in full where Excel would round it to fit."""
    if not isinstance(value, float):
        return str(value)
    digits = f"{value:.15g}"
    return f"{Decimal(digits):f}" if _LEAST_WITHOUT_EXPONENT <= abs(value) < 1 else digits


@lru_cache(maxsize=1_000)
def _sections(code: str) -> list[Tokens]:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return list(map(tuple, sections))


def _section_for(value: float, sections: list[Tokens]) -> tuple[Tokens, str]:
    """Return the section of a format that applies to a number, and the sign that is left to add.

    A section for negative numbers writes its own sign.
    """
    sign = "-" * (value < 0)
    conditions = [next(filter(None, map(_CONDITION.fullmatch, each)), None) for each in sections]
    if any(conditions):
        for tokens, condition in zip(sections, conditions, strict=True):
            if not condition or _COMPARISONS[condition[1]](value, float(condition[2])):
                is_for_negatives = condition and "<" in condition[1] and float(condition[2]) <= 0
                return tokens, "" if is_for_negatives else sign
        return ("General",), sign
    place = 1 if value < 0 else 2 if value == 0 else 0
    return (sections[place], "") if place < len(sections) else (sections[0], sign)


def _literal(token: str) -> str:
    if token.startswith("[$"):  # A currency, and then a locale.
        return token[2:-1].partition("-")[0]
    if len(token) > 1 and token[0] in '"\\':
        return token.strip('"') if token[0] == '"' else token[1]
    return "" if len(token) > 1 and token[0] in "[_*" else token


def _number(number: Decimal, tokens: Tokens) -> str:
    if not any(token in _PLACES for token in tokens):
        spelled = general(float(number))
        return "".join(spelled if t.lower() == "general" else _literal(t) for t in tokens)
    number = number.scaleb(2 * tokens.count("%"))
    for place, token in enumerate(tokens):
        if token.lower() in ("e+", "e-"):
            return _scientific(number, tokens[:place], token, tokens[place + 1 :])
        if (
            token == "/"
            and place
            and tokens[place - 1] in _PLACES
            and re.match(r"[\d#?]", "".join(tokens[place + 1 :]))
        ):
            return _fraction(number, tokens[:place], tokens[place + 1 :])
    return _decimal(number, tokens)


def _decimal(number: Decimal, tokens: Tokens) -> str:
    places = [place for place, token in enumerate(tokens) if token in _PLACES]
    if not places:
        return "".join(map(_literal, tokens))
    end = places[-1] + 1
    while tokens[end : end + 1] == (",",):  # Each comma after the digits divides by a thousand.
        number, tokens = number.scaleb(-3), tokens[:end] + tokens[end + 1 :]
    point = tokens.index(".") if "." in tokens else len(tokens)
    is_grouped = "," in tokens[places[0] : min(point, end)]
    before = [
        t for place, t in enumerate(tokens[:point]) if t != "," or not places[0] < place < end
    ]
    after = tokens[point + 1 :]
    decimals = sum(token in _PLACES for token in after)
    rounded = _EXACT.quantize(number, Decimal(1).scaleb(-decimals))
    whole, _, part = f"{rounded:f}".partition(".")
    digits = iter(part.rstrip("0"))
    text = "".join(next(digits, "0" * (t == "0")) if t in _PLACES else _literal(t) for t in after)
    return _whole(whole.lstrip("0"), before, is_grouped) + "." * (point < len(tokens)) + text


def _whole(digits: str, tokens: list[str], is_grouped: bool) -> str:
    """Write the whole part of a number into a format's places.

    Digits fill the places from the right, and the first place takes all that are left.
    """
    places = [token for token in tokens if token in _PLACES]
    digits = digits.zfill(len(places) - places.index("0") if "0" in places else 0)
    left = [d + "," * (is_grouped and n > 0 and n % 3 == 0) for n, d in enumerate(digits[::-1])]
    pieces, count = [], len(places)
    for token in reversed(tokens):
        if token in _PLACES:
            count -= 1
            taken, left = (left[:1], left[1:]) if count else (left, [])
            pieces += taken
        else:
            pieces.append(_literal(token))
    return "".join(reversed([*left, *pieces]))


def _scientific(number: Decimal, before: Tokens, mark: str, after: Tokens) -> str:
    point = before.index(".") if "." in before else len(before)
    step = max(sum(token in _PLACES for token in before[:point]), 1)
    decimals = sum(token in _PLACES for token in before[point:])
    power = number.adjusted() // step * step if number else 0
    if _EXACT.quantize(number.scaleb(-power), Decimal(1).scaleb(-decimals)) >= 10**step:
        power += step
    sign = "-" if power < 0 else "+" * (mark[1] == "+")
    mantissa = _decimal(number.scaleb(-power), before)
    return mantissa + mark[0] + sign + _decimal(Decimal(abs(power)), after)


def _fraction(number: Decimal, before: Tokens, after: Tokens) -> str:
    while before and before[-1] in _PLACES:
        before = before[:-1]
    has_whole = any(token in _PLACES for token in before)
    size = next((n for n, token in enumerate(after) if token not in "0123456789#?"), len(after))
    spelled, rest = "".join(after[:size]), "".join(map(_literal, after[size:]))
    if spelled.isdigit() and int(spelled):
        bottom = int(spelled)
        top = int(_EXACT.to_integral_value(number * bottom))
    else:
        top, bottom = Fraction(number).limit_denominator(10**size - 1).as_integer_ratio()
    whole, top = divmod(top, bottom) if has_whole else (0, top)
    start = _decimal(Decimal(whole), before)
    if has_whole and not top:
        return (start.rstrip() or "0") + rest
    return f"{start}{top}/{bottom}{rest}"


def _moment(value: Moment, tokens: Tokens) -> str:
    if isinstance(value, timedelta):
        value = _EPOCH + value
    elif isinstance(value, time):
        value = datetime.combine(_EPOCH, value)
    elif not isinstance(value, datetime):
        value = datetime.combine(value, time())
    codes = [token.lower() for token in tokens]
    units = [(n, code.strip("[")[0]) for n, code in enumerate(codes) if _is_unit(code)]
    if not units:
        return str(value).removesuffix(" 00:00:00")
    decimals = min(codes.count("0"), 3)
    value += timedelta(seconds=0.5 / 10**decimals)
    digits = iter(f"{value.microsecond:06}")
    # An m means minutes after hours or before seconds, and otherwise months.
    around = [(0, ""), *units, (0, "")]
    minutes = {
        place
        for (_, earlier), (place, unit), (_, later) in zip(around, units, around[2:], strict=False)
        if unit == "m" and (earlier == "h" or later == "s")
    }
    has_noon = not {"am/pm", "a/p"}.isdisjoint(codes)
    pieces = []
    for place, (token, code) in enumerate(zip(tokens, codes, strict=True)):
        if code in ("am/pm", "a/p"):
            pieces.append(token.split("/")[value.hour >= 12])
        elif _is_unit(code):
            pieces.append(_unit(value, code, place in minutes, has_noon))
        else:
            pieces.append(next(digits, "0") if code == "0" else _literal(token))
    return "".join(pieces)


def _is_unit(code: str) -> bool:
    return code[0] in "ymdhs" or bool(_ELAPSED.fullmatch(code))


def _unit(value: datetime, code: str, is_minutes: bool, has_noon: bool) -> str:
    size = len(code)
    if code[0] == "[":
        return str((value - _EPOCH) // timedelta(seconds=_SECONDS[code[1]])).zfill(size - 2)
    if code[0] == "y":
        return str(value.year) if size > 2 else f"{value.year % 100:02}"
    if size > 2 and code[0] in "md":
        name = _MONTHS[value.month - 1] if code[0] == "m" else _DAYS[value.weekday()]
        return name[:3] if size == 3 else name[0] if code == "mmmmm" else name
    hour = (value.hour % 12 or 12) if has_noon else value.hour
    month = value.minute if is_minutes else value.month
    return str({"m": month, "d": value.day, "h": hour, "s": value.second}[code[0]]).zfill(
        min(size, 2)
    )
