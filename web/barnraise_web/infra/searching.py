"""This module makes `icontains` and `iexact` ignore case in every alphabet.

Its lookups replace Django's, so the admin has them too. SQLite knows the case of ASCII letters
only, and PostgreSQL only of the letters that its locale has.
"""

import re
import unicodedata
from typing import Any

from django.db.models import lookups


class _AnyCase(lookups.BuiltinLookup[Any]):
    frame = "{}"

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        if not isinstance(self.rhs, str) or self.rhs.isascii():
            return super().as_sql(compiler, connection)
        pattern = "".join(map(_any_form_of, unicodedata.normalize("NFC", self.rhs)))
        return compiler.compile(lookups.Regex(self.lhs, self.frame.format(pattern)))


class AnyCaseContains(_AnyCase, lookups.IContains):
    pass


class AnyCaseExact(_AnyCase, lookups.IExact):
    frame = "^{}$"


def _any_form_of(letter: str) -> str:
    """Return a pattern that matches a letter in any case, with its accent joined or apart.

    A Mac stores an accent apart from its letter in files' names.
    """
    cases = {letter, letter.lower(), letter.upper(), letter.casefold()}
    if letter.casefold() == "\N{GREEK SMALL LETTER SIGMA}":
        cases.add("\N{GREEK SMALL LETTER FINAL SIGMA}")
    forms = cases | {unicodedata.normalize("NFD", case) for case in cases}
    return f"(?:{'|'.join(map(re.escape, sorted(forms)))})"
