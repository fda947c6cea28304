"""This module says which tensors a lease sends."""

from collections.abc import Iterable

from barnraise.protocol.manifest import layer_in
from barnraise.protocol.work import Fragment


def names_in(fragment: Fragment | None, names: Iterable[str]) -> list[str]:
    """Return the names of the fragment's tensors, or all names if there is no fragment.

    The first fragment has what is in no layer, and the layers are dealt to the others.
    """
    return [name for name in names if not fragment or _index_of(name, fragment) == fragment.index]


def _index_of(name: str, fragment: Fragment) -> int:
    layer = layer_in(name)
    return 0 if layer is None else 1 + layer % (fragment.count - 1)
