"""This module keeps an object in a process of its own, and calls its methods."""

import asyncio
import inspect
import os
import pkgutil
import subprocess
import sys
import traceback
from multiprocessing.connection import Connection, Pipe

import uvloop


class Remote:
    def __init__(self, name, *arguments):
        """Start a process that builds the class `name`, given as `module:Class`."""
        self._pipe, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-m", __name__, str(theirs.fileno())]
            self.popen = subprocess.Popen(command, pass_fds=[theirs.fileno()])
        self.send(name, *arguments)

    def send(self, method, *arguments):
        self._pipe.send((method, arguments))

    def receive(self):
        return self._pipe.recv()

    def call(self, method, *arguments):
        self.send(method, *arguments)
        return self.receive()

    def close(self):
        self.popen.kill()
        self.popen.wait()
        self._pipe.close()


def call_all(remotes, method, *arguments):
    """Call the method of all the objects at once, and return their results."""
    for remote in remotes:
        remote.send(method, *arguments)
    return [remote.receive() for remote in remotes]


def crash(error):
    """End this process at once, so that its caller fails too."""
    traceback.print_exception(error)
    os._exit(1)


async def _serve(pipe):
    name, arguments = pipe.recv()
    served = pkgutil.resolve_name(name)(*arguments)
    while True:
        try:
            method, arguments = await asyncio.to_thread(pipe.recv)
        except (EOFError, OSError):  # The caller has gone.
            os._exit(0)
        result = getattr(served, method)(*arguments)
        pipe.send(await result if inspect.isawaitable(result) else result)


if __name__ == "__main__":
    uvloop.run(_serve(Connection(int(sys.argv[1]))))
