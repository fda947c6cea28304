"""Settings for links between devices."""

import re

from barnraise.protocol.errors import BarnraiseError
from barnraise_web.config import environment

PEERS = environment.choice("PEERS", ["on", "off"]) == "on"
TURN_ADDRESS = environment.text("TURN_ADDRESS")
TURN_SECRET = environment.text("TURN_SECRET")
ANSWERS_CHECKED = environment.number("ANSWERS_CHECKED", 0.1, 0, 1)

if TURN_ADDRESS and not re.fullmatch(r"[\w.-]+(:\d{1,5})?", TURN_ADDRESS):
    raise BarnraiseError(f"{environment.PREFIX}TURN_ADDRESS must be like turn.example.org:3478.")
if TURN_ADDRESS and not TURN_SECRET:
    raise BarnraiseError(
        f"{environment.PREFIX}TURN_ADDRESS needs {environment.PREFIX}TURN_SECRET, "
        "which is coturn's static-auth-secret."
    )
