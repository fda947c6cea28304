"""This module is the program that `children.call` runs in a child process.

The command is `python -m barnraise_web.infra.child MODULE FUNCTION PARENT`. The function's module
must not need Django to be set up.
"""

import os
import sys
from importlib import import_module
from typing import get_type_hints

from barnraise import collector
from barnraise.agent.lifeline import exit_with
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.messages import Problem
from barnraise.protocol.progress import Activity, listening

REFUSED = 3
ACTIVITY = "activity: "
"""This prefix begins the lines of standard error that say how far the work has come."""


def answer(module: str, name: str, request: str) -> tuple[int, str]:
    """Call the named function with the request, and return the exit status and the output."""
    function = getattr(import_module(module), name)
    try:
        result = function(get_type_hints(function)["request"].model_validate_json(request))
    except RefusedError as refusal:
        return REFUSED, Problem(code=refusal.code, reason=refusal.reason).model_dump_json()
    return 0, result.model_dump_json()


def _pass_on(activity: Activity) -> None:
    print(f"\n{ACTIVITY}{activity.model_dump_json()}", file=sys.stderr, flush=True)


def main(module: str, name: str, parent_pid: str) -> int:
    request = sys.stdin.buffer.read().decode()
    collector.collect_rarely()
    exit_with(int(parent_pid))
    with os.fdopen(os.dup(1), "wb") as output:
        os.dup2(2, 1)  # Libraries print.
        with listening(_pass_on):
            status, text = answer(module, name, request)
        output.write(text.encode())
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
