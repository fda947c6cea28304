"""Run as `python -I WHEEL/barnraise/upkeep/installer COMMAND`.

    check            whether this Python can run the agent, by the exit status
    install FOLDER   the wheel, as the program in that folder
    torch            for a clone: only the right torch, into the Python that runs this

Agents of every age run `install` in a newer site's wheel, so that line must never change.
"""

import sys
from pathlib import Path

WHEEL = Path(__file__).absolute().parents[3]
sys.path[0] = str(WHEEL)

from barnraise.protocol.errors import BarnraiseError  # noqa: E402
from barnraise.upkeep.installer import installing, platforms  # noqa: E402
from barnraise.upkeep.installer.program import Program  # noqa: E402

try:
    match sys.argv[1:]:
        case ["check"]:
            platforms.require_python()
        case ["install", folder]:
            installing.install(WHEEL, Program(Path(folder).absolute()))
        case ["torch"]:
            installing.add_torch(Path(sys.executable))
        case _:
            sys.exit(__doc__)
except BarnraiseError as error:
    sys.exit(f"barnraise: {error}")
except OSError as error:
    sys.exit(f"barnraise: {error}. Check the folder's rights and the disk, and try again.")
except KeyboardInterrupt:
    sys.exit(130)
