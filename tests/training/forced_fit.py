"""The training process, with the fit that a file names: a tiny model would never be sharded."""

import json
import sys
from pathlib import Path

from barnraise.agent import child
from barnraise.coordination.memory import Fit, Load

if __name__ == "__main__":
    path = Path(sys.argv.pop(1))
    Load.fit_into = lambda *_: Fit(**json.loads(path.read_text()))
    child.main()
