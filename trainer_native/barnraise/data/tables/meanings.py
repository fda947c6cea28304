"""This module tells the likely meaning of a column that is neither prompt nor answer.

It goes by the column's name and values.
"""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from statistics import fmean
from typing import Any

from barnraise.data.records import strings_in

TRUTHS = {"true": True, "false": False}
FLAGS = TRUTHS | dict.fromkeys(("1", "yes", "y"), True) | dict.fromkeys(("0", "no", "n"), False)
"""Each flag's truth is listed under the spelling that `word_of` gives."""

_PROSE_CHARACTERS = 80
_MAX_TITLE_CHARACTERS = 30
_MAX_CATEGORY_WORDS = 3
_MAX_MATCHED_CHARACTERS = 2_000
# Fewer numbers than this may rise by chance.
_MIN_RISING_NUMBERS = 10


def _named(pattern: str) -> re.Pattern[str]:
    """Compile a pattern, without its spaces, for matching whole keys as `key_of` gives them."""
    return re.compile(pattern.replace(" ", ""))


_IS = r"(?:(?:answer|response|human|user)_)?(?:(?:is|was)_?)?"
GOOD = _named(
    rf"{_IS}(?:correct | good | valid | verified | accepted | approved | helpful | liked? | ok"
    r"| desirable | preferred | chosen | pass(?:ed)? | success(?:ful)? | safe | keep | kto_tag"
    r"| thumbs?_?up | upvoted? | included? | (?:sample_|loss_)?weight)\??"
)
"""Where a column with such a name is true, the row's answer is one to learn."""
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
"""A column with such a name is a part of the record, but only the owner knows where it goes."""
NUMBERING = _named(
    r"(?:.*_)?(?:id | uid | uuid | idx | index | hash | key) | n[or]?\.? | \# | num(?:ber)?"
    r"| row | unnamed:.* | _index_level_\d+_"
)
GROUPING = _named(
    r"(?:\w+_)?(?:category | categories | kategorie | topics? | genre | type | kind | tags?"
    r"| task | subset | group | area | field | discipline)"
)
DESCRIPTION = _named(
    r"(?:.*_)?(?:source | src | url | uri | link | date | time | timestamp | at | year | created"
    r"| updated | title | name | author | lang | language | licen[cs]e | split | file | filename"
    r"| path | count | length | tokens | words | version | domain | subject | dump | snapshot"
    r"| dataset | origin | model | notes? | comments? | citation | references? | doi | page"
    r"| chapter | section | difficulty | level | keywords | publisher | header | generator"
    r"| authors | annotator | by | user | username | journal | volume | issue | country | locale"
    r"| langs | script | size | len | chars | characters | bytes | lines | turns | views | ids"
    r"| offset | start | end | month | day | added | modified | published | digest | extension"
    r"| embeddings? | seed | temperature | usage | duration | latency | site | host | repo)"
    r"| (?:source | num | n)_(?!text | sentence)\w+ | lang\w*_score"
    r"| quelle | fuente | fonte | źródło | источник | 来源 | titel | titre | título | titolo"
    r"| tytuł | 标题 | autor | auteur | autore | автор | 作者 | sprache | langue | idioma | lingua"
)
CONTAINER = _named(r"(?:\w+_)?(?:meta | metadata | info | extras? | attributes | annotations?)")
"""A column with such a name holds an object whose fields are about the record itself."""
_TRAIT = _named(
    r"(?:for | has | uses | custom)_(?!\w*(?:error | mistake | issue | problem | bug))\w+"
    r"| \w+_(?:format(?:ting)? | classification)"
)
"""A flag with such a name says for whom a record is, or what form it has.

It does not say how good the record is.
"""
_SUBJECT = _named(r"(?:\w+_)?subject")
_REFERENCE = re.compile(
    r"\w+://\S+"  # An address.
    r"|[\w.+-]+@[\w-]+\.[\w.-]+"
    r"|[\w./\\-]+\.(?:txt|md|html?|pdf|docx?|xml|jsonl?|csv|parquet|gz|zst)"
    r"|(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d:\d\d)(?:[ T:][\d:.+Z-]+)?"
    r"|(?:1[89]|20)\d\d|\d{9,}"  # A year, or a time in seconds.
    r"|(?=\D*\d)[\da-fA-F-]{16,}"  # A hash or a UUID.
    r"|[A-Za-z]+[-_:]?\d{4,}"  # A serial number.
)
_NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,]\d+)?|\.\d+)(?:e[-+]?\d+)?(?: ?%|/\d+)?")
_LANGUAGE = re.compile(r"[a-z]{2}(?:[-_][a-z]{2,4})?")


def is_filled(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip() not in ("", "[]")
    return not (
        value is None or value in ([], {}) or (isinstance(value, float) and math.isnan(value))
    )


def rates(key: str) -> bool:
    return any(names.fullmatch(key) for names in (GOOD, BAD, RATING))


def judges(key: str) -> bool:
    """Return whether a column's name says that it decides which rows are learnt."""
    return rates(key) or bool(MEDIA.fullmatch(key))


def describes(key: str) -> bool:
    return any(names.fullmatch(key) for names in (GROUPING, DESCRIPTION, NUMBERING))


def is_metadata(key: str, values: Sequence[Any]) -> bool:
    """Return whether a column says where a record is from, or what the record is about."""
    words = {word_of(value)[:_MAX_MATCHED_CHARACTERS] for value in values}
    if words and words <= FLAGS.keys():
        if _TRAIT.fullmatch(key):
            return True
        if len(words) > 1 and not words & {"0", "1"}:  # No source or date is true or false.
            return False
    if _SUBJECT.fullmatch(key) and _are_sentences(values):  # As that of a letter is.
        return False
    if describes(key) or CONTAINER.fullmatch(key) or is_numbering(key, values):
        return True
    if "en" in words and all(map(_LANGUAGE.fullmatch, words)):
        return True
    texts = (str(value)[:_MAX_MATCHED_CHARACTERS] for value in values)
    return bool(values) and all(map(_REFERENCE.fullmatch, texts))


def is_numbering(key: str, values: Sequence[Any]) -> bool:
    if NUMBERING.fullmatch(key):
        return True
    if len(values) < 3 or not all(re.fullmatch(r"\d{1,18}", str(value)) for value in values):
        return False
    numbers = list(map(int, values))
    if len(numbers) < _MIN_RISING_NUMBERS:
        return numbers[0] <= 1 and all(b == a + 1 for a, b in pairwise(numbers))
    return all(a < b for a, b in pairwise(numbers))


def are_numbers(values: Sequence[Any]) -> bool:
    return bool(values) and all(_NUMBER.fullmatch(word_of(value)) for value in values)


def have_words(values: Sequence[Any]) -> bool:
    return any(character.isalpha() for value in values for character in str(value))


def are_questions(values: Sequence[Any]) -> bool:
    asked = sum(str(value).rstrip().endswith(("?", "\uff1f", "\u061f")) for value in values)
    return 2 * asked >= len(values) > 0


def are_titles(values: Sequence[Any]) -> bool:
    """Return whether nearly every row has a few words of its own, whereas labels would repeat."""
    titles = {value for value in values if isinstance(value, str) and have_words([value])}
    return len(titles) > 0.9 * len(values) and mean_length(values) <= _MAX_TITLE_CHARACTERS


def _are_sentences(values: Sequence[Any]) -> bool:
    own = {text for text in map(str, values) if text.count(" ") >= _MAX_CATEGORY_WORDS}
    return len(own) > max(1, len(values) / 2)


def is_prose(values: Sequence[Any]) -> bool:
    texts = [value for value in values if isinstance(value, str | list)]
    return bool(texts) and mean_length(texts) >= _PROSE_CHARACTERS


def mean_length(values: Sequence[Any]) -> float:
    return fmean(sum(map(len, strings_in(value))) for value in values) if values else 0


def word_of(value: Any) -> str:
    """Return one spelling for a short value: `true` for True and TRUE, and `1` for 1.0."""
    word = str(value).strip().casefold()
    return word.removesuffix(".0") if isinstance(value, str | float | Decimal) else word
