"""This module starts the role that `barnraise serve` was given. Django must be set up."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from django.conf import settings
from django.contrib.auth import get_user_model
from django.db import connection

from barnraise import collector
from barnraise.protocol.errors import BarnraiseError
from barnraise_web.cli import site
from barnraise_web.cli.starting import Role
from barnraise_web.config import environment
from barnraise_web.config.celery import QUEUES

_SHARED = ("DATABASE_URL", "REDIS_URL", "S3_BUCKET", "SECRET_KEY")


@contextmanager
def playing(role: Role, host: str, port: int, queues: str) -> Iterator[threading.Thread]:
    """Start the role's parts, and yield a thread that ends only if something has gone wrong."""
    chosen = _check(role, queues)
    with site.sole_use_of_data(), ExitStack() as stack:
        if role in (Role.ALL, Role.WEB):
            listener = stack.enter_context(site.listen(host, port))
        site.migrate()
        site.require_own_parts()
        if role == Role.WORKER:
            from barnraise_web.jobs.embedded import start_worker

            thread = start_worker(chosen)
            print(f"Barnraise works on {', '.join(chosen)}")
        elif role == Role.BEAT:
            thread = site.start_beat()
            print("Barnraise keeps time")
        else:
            start = site.serving if role == Role.ALL else site.answering
            thread = stack.enter_context(start(listener))
            _greet(site.url_of(listener))
        collector.collect_as_usual()
        yield thread


def _check(role: Role, queues: str) -> list[str]:
    """Refuse a role or queues that cannot work, and return the queues that a worker would take."""
    lacking = [environment.PREFIX + name for name in _SHARED if not environment.text(name)]
    if role != Role.ALL and lacking:
        raise BarnraiseError(
            f"A site of several processes needs {', '.join(lacking)}. Or leave --role out."
        )
    chosen = queues.replace(",", " ").split()
    if chosen and (role != Role.WORKER or not set(chosen) <= set(QUEUES)):
        raise BarnraiseError(f"--queues is for --role worker, and takes {', '.join(QUEUES)}.")
    return chosen or list(QUEUES)


def _greet(url: str) -> None:
    print(f"Barnraise is at {url}/ with its data in {environment.data_dir()}")
    if public_url := settings.PUBLIC_URL:
        print(f"People reach it at {public_url}/ through your tunnel or proxy.")
    if not get_user_model().objects.filter(is_superuser=True).exists():
        same = ", with the same BARNRAISE_ variables" * (connection.vendor != "sqlite")
        print(f"To make the first administrator, run this in another terminal{same}:")
        print(f"  {site.manage_command('createsuperuser')}")
    connection.close()
