"""This module formats the log as text or as JSON.

Secrets are taken out last, so that tracebacks are covered too.
"""

import json
import logging
import sys
import threading
from datetime import UTC, datetime
from types import TracebackType

from barnraise_web.ops.monitoring.redacting import Redactor

logger = logging.getLogger(__name__)


class TextFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")
        self._redact = Redactor()

    def format(self, record: logging.LogRecord) -> str:
        return self._redact(super().format(record))


class JsonFormatter(logging.Formatter):
    """This formatter writes a line of JSON for each record.

    A call to the logger can add keys with `extra={"fields": {...}}`.
    """

    def __init__(self) -> None:
        super().__init__()
        self._redact = Redactor()

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps({key: self._clean(value) for key, value in entry.items()})

    def _clean(self, value: object) -> object:
        return value if isinstance(value, int | float | None) else self._redact(str(value))


def log_uncaught_errors() -> None:
    """Send uncaught errors and warnings to the log.

    Python would print them straight to the console.
    """
    sys.excepthook = _log_error
    threading.excepthook = _log_error_of_thread
    logging.captureWarnings(True)


def _log_error(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
    if not issubclass(kind, KeyboardInterrupt):
        logger.critical("The process failed", exc_info=error)


def _log_error_of_thread(failure: threading.ExceptHookArgs) -> None:
    if not issubclass(failure.exc_type, SystemExit):
        name = failure.thread.name if failure.thread else "that has ended"
        logger.critical("The thread %s failed", name, exc_info=failure.exc_value)
