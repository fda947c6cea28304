"""This module takes secrets out of text for a log. It can be imported before Django is set up."""

import os
import re
from urllib.parse import unquote

from barnraise_web.config import environment

HIDDEN = "[hidden]"
_SECRET_VARIABLE = re.compile(
    rf"{environment.PREFIX}(\w*(?:SECRET|PASSWORD|TOKEN|(?<!ACCESS_)KEY|URL))(_FILE)?"
)
_SHORTEST_SECRET = 8
"""A secret is hidden by its value only if it has at least this many characters.

Hiding a shorter one wherever it occurs would spoil ordinary words, and so give it away.
"""

_END = r"""\s"'<>"""
# Each keeps its first group. None looks far ahead, since strangers write part of what is logged.
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(://[^\s:/@]{0,200}:)\S{1,500}(?=@)",
        # A whole query: signatures, link codes, a sign-in's code, and links in `next`.
        rf"(\?)[\w.%-]{{1,100}}=[^{_END}]*",
        rf"(/(?:invitations|invited|confirm-email|password/reset/key)/)[^/{_END}]+",
        r"\b(brn_|hf_(?![a-z]+_)|whsec_)[\w+/=-]{20,}",
        r"\b(bearer[ .]|basic )[\w.~+/=-]{16,}",
        r"""((?:password\d?|secret|token|signature|credential|sessionid|(?:secret|access)_key)"""
        r"""(?:=|\\?["']: ?))(?:\[?b?\\?(["']).{0,500}?\2|[^\s&;,]+)""",
    )
]


class Redactor:
    """A redactor finds secrets by their shape, and the site's own by their value."""

    def __init__(self) -> None:
        self._known = sorted(_configured_secrets(), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._known:
            text = text.replace(secret, HIDDEN)
        for pattern in _PATTERNS:
            text = pattern.sub(rf"\1{HIDDEN}", text)
        return text


def _configured_secrets() -> set[str]:
    secrets = {os.environ.get("HF_TOKEN", "")}
    for name in {found[1] for found in map(_SECRET_VARIABLE.fullmatch, os.environ) if found}:
        if not name.endswith("URL"):
            secrets.add(environment.text(name))
        elif password := re.search(r"://[^:/@]*:(.+)@", environment.text(name)):
            secrets |= {password[1], unquote(password[1])}
    return {secret for secret in secrets if len(secret) >= _SHORTEST_SECRET}
