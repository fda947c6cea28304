"""`barnraise`, with seconds for minutes, small pieces, and a wall clock that a file can move."""

import os
import time
from contextlib import suppress
from pathlib import Path

from barnraise.agent.limits import governor
from barnraise.agent.transfers import backoff, uploader
from barnraise.cli.main import main
from barnraise.client import transport

true_time = time.time


def moved_time():
    with suppress(FileNotFoundError, ValueError):
        return true_time() + float(Path(os.environ["BARNRAISE_HOME"], "clock").read_text())
    return true_time()


if __name__ == "__main__":
    transport.PATIENCE_SECONDS, governor.STILL_SECONDS, backoff._LONGEST_SECONDS = 4, 3, 1
    uploader._LEAST_PIECE_BYTES, uploader._FIRST_PIECE_BYTES = 500, 1_000
    uploader.MAX_STAGED_BYTES = 2_000
    time.time = moved_time
    main()
