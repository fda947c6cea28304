"""What a column that is neither prompt nor answer is likely to mean, by its name and values."""

import math
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from statistics import fmean
from typing import Any

_PROSE_CHARACTERS = 80


def _named(pattern: str) -> re.Pattern[str]:
    """For whole keys, as `key_of` gives them."""
    return re.compile(pattern.replace(" ", ""))


_IS = r"(?:(?:answer|response|human|user)_)?(?:(?:is|was)_?)?"
GOOD = _named(
    rf"{_IS}(?:correct | good | valid | verified | accepted | approved | helpful | liked? | ok"
    r"| desirable | preferred | chosen | pass(?:ed)? | success(?:ful)? | safe | keep | kto_tag"
    r"| thumbs?_?up | upvoted? | included? | (?:sample_|loss_)?weight)\??"
)
"""Where it is true, the row's answer is one to learn."""
BAD = _named(
    rf"{_IS}(?:incorrect | wrong | bad | invalid | rejected | flagged | disliked? | unhelpful"
    r"| undesirable | toxic | unsafe | harmful | hallucinat(?:ed|ion) | spam | deleted | failed"
    r"| excluded? | discard(?:ed)? | thumbs?_?down | downvoted?)\??"
)
RATING = _named(
    r"(?!lang | difficulty)(?:\w*(?:label | rating | score | reward | feedback | verdict | vote)s?"
    r"| (?:\w+_)?(?:stars | grade | quality | rank(?:ing)? | judge?ment | helpfulness | thumbs?"
    r"| correctness | accuracy | preference | evaluation | bewertung | satisfaction)"
    r"| (?:rating | score | reward | correctness)_.+)"
)
STATUS = _named(r"(?:\w+_)?(?:status | state | review | result | outcome | decision)")
MEDIA = _named(
    r"(?:image | img | picture | photo | figure | screenshot | audio | video)s?"
    r"(?:_?(?:\d+ | (?:path | url | file | filename | name | bytes | base64)s?))?"
)
CLASS = _named(
    r"(?:\w+_)?(?:label | class | classification | target | sentiment | intent | emotion | stance"
    r"| polarity | klasse | classe | clase | etiqueta)(?:e?s)?(?:_(?:id | name | text))? | y"
    r"| \w+_tags"
)
ASKING = _named(
    r"(?:.*_)?(?:question | prompt | instruction | query | frage | pregunta | pergunta | domanda"
    r"| vraag | pytanie | otázka | soru | вопрос | 问题 | 質問)s?(?:_text)? | q"
)
PART = _named(
    r"(?:\w+_)?(?:explanation | justification | steps | working | analysis | contexts? | passages"
    r"| evidence | table | schema | code_snippet | summary | translation | history | hint"
    r"| instructions? | tools | functions | documents) | system_?instructions? | corrected_\w+"
    r"| code | (?:option | choice)_.+"
)
"""A part of the record, whose place in it only the owner knows."""
NUMBERING = _named(
    r"(?:.*_)?(?:id | uid | uuid | idx | index | hash | key) | n[or]?\.? | \# | num(?:ber)?"
    r"| row | unnamed:.* | _index_level_\d+_"
)
GROUPING = _named(r"(?:\w+_)?(?:category | categories | kategorie | topic | genre | type | tags?)")
DESCRIPTION = _named(
    r"(?:.*_)?(?:source | src | url | uri | link | date | time | timestamp | at | year | created"
    r"| updated | title | name | author | lang | language | licen[cs]e | split | file | filename"
    r"| path | count | length | tokens | words | version | meta | metadata | domain | subject"
    r"| dataset | origin | model | notes? | comments? | citation | references? | doi | page"
    r"| chapter | section | difficulty | level | keywords | publisher | header)"
    r"| (?:source | num | n)_(?!text | sentence)\w+ | lang\w*_score"
)
_ADDRESS_OR_DATE = re.compile(r"\w+://\S+|\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?:[ T][\d:.+Z-]+)?")


def is_filled(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip() not in ("", "[]")
    return not (
        value is None or value in ([], {}) or (isinstance(value, float) and math.isnan(value))
    )


def is_metadata(key: str, values: Sequence[Any] = ()) -> bool:
    """It says where a record is from, or what it is about."""
    if any(names.fullmatch(key) for names in (GROUPING, DESCRIPTION)) or is_numbering(key, values):
        return True
    return bool(values) and all(_ADDRESS_OR_DATE.fullmatch(str(value)) for value in values)


def is_numbering(key: str, values: Sequence[Any]) -> bool:
    counts_up = [str(value) for value in values] in (
        [str(number) for number in range(first, first + len(values))] for first in (0, 1)
    )
    return bool(NUMBERING.fullmatch(key)) or (counts_up and len(values) > 2)


def are_questions(values: Sequence[Any]) -> bool:
    asked = sum(str(value).rstrip().endswith(("?", "\uff1f", "\u061f")) for value in values)
    return 2 * asked >= len(values) > 0


def are_phrases(values: Sequence[Any]) -> bool:
    """Whether most rows have several words of their own, where a category's would repeat."""
    phrases = {value for value in values if isinstance(value, str) and " " in value.strip()}
    return len(phrases) > max(1, len(values) / 2)


def is_prose(values: Sequence[Any]) -> bool:
    texts = [value for value in values if isinstance(value, str | list)]
    return bool(texts) and mean_length(texts) >= _PROSE_CHARACTERS


def mean_length(values: Sequence[Any]) -> float:
    return fmean(sum(map(len, strings_in(value))) for value in values) if values else 0


def strings_in(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), str):
            yield value.strip()
        elif isinstance(value, list | dict):
            waiting += value.values() if isinstance(value, dict) else value


def word_of(value: Any) -> str:
    """One spelling for a short value: `true` for True and TRUE, and `1` for 1.0."""
    word = str(value).strip().casefold()
    return word.removesuffix(".0") if isinstance(value, str | float | Decimal) else word
