"""The other end of `children.call`: `python -m barnraise_web.infra.child MODULE FUNCTION PARENT`.

The function's module must not need Django to be set up.
"""

import os
import sys
from importlib import import_module
from typing import get_type_hints

from barnraise.agent.lifeline import exit_with
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.messages import Problem

REFUSED = 3


def main(module: str, name: str, parent_pid: str) -> int:
    request = sys.stdin.buffer.read()
    exit_with(int(parent_pid))
    with os.fdopen(os.dup(1), "wb") as output:
        os.dup2(2, 1)  # Libraries print.
        function = getattr(import_module(module), name)
        try:
            answer = function(get_type_hints(function)["request"].model_validate_json(request))
        except RefusedError as refusal:
            answer = Problem(code=refusal.code, reason=refusal.reason)
        output.write(answer.model_dump_json().encode())
    return REFUSED if isinstance(answer, Problem) else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
