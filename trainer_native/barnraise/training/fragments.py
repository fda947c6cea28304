"""Which tensors a lease sends."""

import re
from collections.abc import Iterable

from barnraise.protocol.work import Fragment

_LAYER = re.compile(r"\.(\d+)\.")


def names_in(fragment: Fragment | None, names: Iterable[str]) -> list[str]:
    """The first fragment has what is in no layer, and the layers are dealt to the others."""
    return [name for name in names if not fragment or _index_of(name, fragment) == fragment.index]


def _index_of(name: str, fragment: Fragment) -> int:
    layer = _LAYER.search(name)
    return 1 + int(layer[1]) % (fragment.count - 1) if layer else 0
