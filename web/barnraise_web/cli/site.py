"""This module sets a site up, and starts each of its parts on threads.

The parts are Django and Channels on uvicorn, Celery's worker, and beat.
"""

import logging
import os
import shlex
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

import django
import psycopg
import uvicorn
from celery.beat import Scheduler, Service
from django.conf import settings
from django.core.management import call_command
from django.db import DatabaseError, connection
from filelock import FileLock, Timeout

from barnraise import collector
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.limits import MAX_SOCKET_MESSAGE_BYTES
from barnraise_web.config import environment
from barnraise_web.config.celery import QUEUES
from barnraise_web.config.celery import app as celery
from barnraise_web.config.variables import warnings_of_unknown
from barnraise_web.infra import outages

_SHUTDOWN_SECONDS = 3
_BACKLOG = 16_384
"""After a restart, every device connects at once. The system may allow fewer than this to wait."""
_PING_SECONDS = 45
"""Heartbeats tell who is present. Pings only keep a socket open through a proxy, which often closes
one after a minute's silence, and rid us of dead ones.
"""

logger = logging.getLogger(__name__)


def set_up(data_dir: Path | None) -> None:
    if data_dir:
        environment.override("DATA_DIR", str(data_dir))
    os.environ["DJANGO_SETTINGS_MODULE"] = "barnraise_web.config.settings"
    collector.collect_rarely()
    # Before logging is set up, which reads every variable whose name suggests a secret.
    import_module(os.environ["DJANGO_SETTINGS_MODULE"])
    warnings = warnings_of_unknown()
    django.setup()
    for warning in warnings:
        logger.warning(warning)


def migrate() -> None:
    """Apply the database's migrations. Processes that start together take turns."""
    is_local = connection.vendor == "sqlite"
    try:
        with FileLock(environment.data_dir() / "migrate.lock") if is_local else _turn_to_migrate():
            call_command("migrate", interactive=False, verbosity=0)
    except DatabaseError as error:
        raise BarnraiseError(
            f"Cannot open the database in {environment.data_dir()}: {error}. "
            "Restore it from a backup, or choose another folder with --data-dir."
            if is_local
            else f"Cannot use the database: {error}. Check {environment.PREFIX}DATABASE_URL."
        ) from None
    finally:
        connection.close()


def require_own_parts() -> None:
    """Refuse to start with another site's secret key or storage.

    Storage that is away does not stop a start, since readiness and collection check it again.
    """
    from barnraise_web.infra import identity

    try:
        identity.establish()
    except OSError as error:
        logger.warning("Cannot tell yet whether the storage is this site's: %s", error)
    except DatabaseError as error:
        raise BarnraiseError(f"Cannot use the database: {error}") from None
    finally:
        connection.close()


@contextmanager
def _turn_to_migrate() -> Iterator[None]:
    # A connection from outside the pool says why it fails, and its lock ends with it.
    parameters = connection.get_connection_params()
    with connection.wrap_database_errors, psycopg.connect(**parameters, autocommit=True) as own:
        own.execute("SELECT pg_advisory_lock(hashtext('barnraise migrate'))")
        yield


def manage_command(*arguments: str) -> str:
    """Return a line that runs a management command on this site's data from any shell."""
    script = Path(sys.argv[0]).absolute()
    program = [str(script)] if script.stem == "barnraise" else [sys.executable, "-m", "barnraise"]
    return shlex.join([*program, "manage", "--data-dir", str(environment.data_dir()), *arguments])


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise BarnraiseError(
            f"Cannot listen on {host} port {port}: {cause}. Choose another with --host or --port."
        ) from None


def listen_locally(port: int | None) -> socket.socket:
    """Listen on 127.0.0.1 at `port`. If that is None, take 8000, or else any free port."""
    if port is None:
        with suppress(BarnraiseError):
            return listen("127.0.0.1", 8_000)
    return listen("127.0.0.1", port or 0)


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{host}:{port}"


@contextmanager
def sole_use_of_data() -> Iterator[None]:
    folder = environment.data_dir()
    try:
        lock = FileLock(folder / "site.lock").acquire(timeout=0)
    except Timeout:
        raise BarnraiseError(
            f"Another process is using {folder}. Stop it, or choose another folder with --data-dir."
        ) from None
    with lock:
        from barnraise_web.infra.blobs import clear_scratch

        clear_scratch()
        yield


@contextmanager
def serving(listener: socket.socket) -> Iterator[threading.Thread]:
    """Run the whole site for the length of the block, and yield the web server's thread.

    Django must be set up and migrated, and the data folder must be locked.
    """
    from barnraise_web.infra import jobs
    from barnraise_web.jobs.embedded import start_worker

    if is_sole_process():
        jobs.release_claims()
    start_worker(list(QUEUES))
    start_beat()
    with answering(listener) as thread:
        yield thread


def is_sole_process() -> bool:
    return not settings.REDIS_URL


def start_beat() -> threading.Thread:
    """Start Celery's beat on a thread, and return that thread. Two beats at once do no harm."""
    logging.getLogger("celery.beat").addFilter(outages.is_no_outage)
    beat = Service(celery, scheduler_cls=Scheduler)  # The default one keeps a file in the cwd.
    thread = threading.Thread(target=beat.start, name="celery-beat", daemon=True)
    thread.start()
    return thread


@contextmanager
def answering(listener: socket.socket) -> Iterator[threading.Thread]:
    """Answer requests and sockets on a thread of their own, and yield that thread."""
    from barnraise_web.asgi import application
    from barnraise_web.coordinator.owners import coordinating

    collector.expect_many_objects()
    collector.collect_as_usual()
    config = uvicorn.Config(
        application,
        lifespan="off",
        backlog=_BACKLOG,
        log_config=None,
        # It takes the last address in X-Forwarded-For that is not one of these, so whatever a
        # client wrote there itself counts for nothing.
        forwarded_allow_ips=[str(network) for network in settings.TRUSTED_PROXIES],
        ws_max_size=MAX_SOCKET_MESSAGE_BYTES,
        ws_per_message_deflate=False,
        ws_ping_interval=_PING_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="uvicorn", daemon=True)
    thread.start()
    try:
        with coordinating():  # It ends first, and so answers the requests that it holds.
            yield thread
    finally:
        server.should_exit = True
        thread.join()
