"""This module finds the user's folder, which holds tokens, settings and the agent's files."""

import os
from pathlib import Path

import platformdirs

HOME_VARIABLE = "BARNRAISE_HOME"


def home_folder() -> Path:
    default = platformdirs.user_data_path("barnraise", appauthor=False)
    return Path(os.environ.get(HOME_VARIABLE) or default).expanduser().absolute()
