"""Putting an agent together in its folder, and taking it apart."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from filelock import FileLock, Timeout

from barnraise.agent.cache import Cache
from barnraise.agent.connection import Connection
from barnraise.agent.display import Display
from barnraise.agent.loop import Agent, Leaving
from barnraise.agent.outbox import Outbox
from barnraise.agent.trainer import Trainer
from barnraise.client.credentials import HOME_VARIABLE, Credentials
from barnraise.client.transport import Transport
from barnraise.protocol.errors import BarnraiseError

_LOG_BYTES = 5_000_000
_LAST_STEP_SECONDS = 20


def supervise(
    home: Path, credentials: Credentials, device: str, threads: int, compiling: bool | None
) -> None:
    """Help the site until a signal says to stop."""
    with ExitStack() as stack:
        stack.enter_context(_sole_use_of(home))
        _log_to(home / "agent.log")
        site = stack.enter_context(closing(Transport(credentials.url, credentials.token)))
        display, outbox = Display(site.url), Outbox(home / "outbox")
        trainer = Trainer(device, threads, home / "trainer.log")
        agent = Agent(site, trainer, Cache(home / "cache", site), outbox, display, compiling)
        _obey_signals(agent, trainer, display)

        stack.callback(trainer.stop)
        connection = Connection(site, agent.hear)
        stack.callback(lambda: connection.close(goodbye=not outbox.waiting()))
        with suppress(KeyboardInterrupt), display.showing():
            agent.run()
            display.activity = "stopped"
    display.note(f"Stopped. Thank you. Your credit: {display.credit_text}.")


@contextmanager
def _sole_use_of(home: Path) -> Iterator[None]:
    try:
        lock = FileLock(home / "agent.lock").acquire(timeout=0)
    except Timeout:
        raise BarnraiseError(
            f"An agent is already running from {home}. "
            f"For a second device, set {HOME_VARIABLE} to another folder and link it."
        ) from None
    with lock:
        yield


def _log_to(path: Path) -> None:
    handler = RotatingFileHandler(path, maxBytes=_LOG_BYTES, backupCount=1, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logging.getLogger().addHandler(handler)
    logging.getLogger("barnraise").setLevel(logging.INFO)


def _obey_signals(agent: Agent, trainer: Trainer, display: Display) -> None:
    def on_interrupt(*_: object) -> None:
        if agent.leaving:
            raise KeyboardInterrupt
        display.hint = "Stopping after this lease. Ctrl-C again drops it"
        agent.leave(Leaving.AFTER_LEASE)

    def on_terminate(*_: object) -> None:
        agent.leave(Leaving.AFTER_STEP)
        deadline = threading.Timer(_LAST_STEP_SECONDS, trainer.kill)
        deadline.daemon = True
        deadline.start()

    signal.signal(signal.SIGINT, on_interrupt)
    signal.signal(signal.SIGTERM, on_terminate)
