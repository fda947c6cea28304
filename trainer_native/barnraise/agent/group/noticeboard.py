"""This program passes rank 0's port through torchrun's store.

It runs as a separate process, because the store needs torch. The command `python -m
barnraise.agent.group.noticeboard HOST STORE_PORT [PORT]` posts the port if one is given, and prints
the posted port.
"""

import socket
import sys
import time
from contextlib import suppress
from datetime import timedelta

from torch.distributed import TCPStore  # type: ignore[attr-defined]

_KEY = "barnraise/port"
_RETRY_SECONDS = 0.5


def main(host: str, store_port: str, port: str = "") -> None:
    store = TCPStore(host, int(store_port), timeout=timedelta(hours=1))
    if port:
        store.set(_KEY, port)
    while True:  # After a restart, the store still names the last rank 0's port.
        posted = int(store.get(_KEY))
        with suppress(OSError), socket.create_connection((host, posted)):
            print(f"\n{posted}")
            return
        time.sleep(_RETRY_SECONDS)


if __name__ == "__main__":
    main(*sys.argv[1:])
