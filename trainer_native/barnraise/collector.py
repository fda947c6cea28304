"""Keeping Python's garbage collector from walking libraries again and again as they load."""

import gc

_USUAL = gc.get_threshold()
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def collect_rarely() -> None:
    """For a process that is about to load torch or Django."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


def collect_as_usual() -> None:
    """For one that has, and will live long. What it has loaded is never walked again."""
    gc.freeze()
    gc.set_threshold(*_USUAL)
