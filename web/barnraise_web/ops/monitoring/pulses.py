"""This module tells whether beat and each queue's workers are alive.

Importing it registers the task. Beat sends a pulse down every queue, and a worker notes its
arrival. So a worker whose process is there, but which takes no messages, counts as gone.
"""

from contextlib import suppress

from celery.signals import after_task_publish
from django.core.cache import cache
from redis import RedisError

from barnraise_web.config.celery import QUEUES, app, repeat

BEAT = "beat"
_EVERY_SECONDS = 5
_SILENCE_SECONDS = 30


def alive() -> set[str]:
    """Return which of `BEAT` and the queues are alive. Without beat, nothing is known of queues."""
    keys = {_key(name): name for name in (BEAT, *QUEUES)}
    try:
        return {keys[key] for key in cache.get_many(keys)}
    except RedisError:
        return set()


@app.task(name="pulse", shared=False, lazy=False)
def pulse(name: str) -> None:
    with suppress(RedisError):
        cache.set(_key(name), True, _SILENCE_SECONDS)


@after_task_publish.connect(sender="pulse")
def _note_beat(**_: object) -> None:
    pulse.run(BEAT)


def _key(name: str) -> str:
    return f"pulse:{name}"


for _queue in QUEUES:
    _options = {"queue": _queue, "expires": _SILENCE_SECONDS}
    repeat(f"pulse of {_queue}", "pulse", _EVERY_SECONDS, _queue, **_options)
