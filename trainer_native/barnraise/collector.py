"""This module keeps the garbage collector from walking libraries again and again as they load."""

import gc

_usual_objects = gc.get_threshold()[0]
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def collect_rarely() -> None:
    """Make garbage collection rare, in a process that is about to load torch or Django."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


def collect_as_usual() -> None:
    """Restore the usual garbage collection, in a long-lived process that has loaded its libraries.

    What the process has loaded so far is never walked again.
    """
    gc.freeze()
    gc.set_threshold(_usual_objects)


def expect_many_objects() -> None:
    """Make the usual collection rarer, in a process that may hold thousands of sockets."""
    global _usual_objects
    _usual_objects = 10_000
