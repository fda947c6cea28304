"""This module writes the demo's own recipe, which trains on text that comes with every Python."""

import re
from pathlib import Path
from pydoc_data.topics import topics

_RULE = re.compile(r"[-=*~]{4}")
_RECIPE = """\
name = "Python reference"

[model]
size = "tiny"

[data]
files = ["python-reference.txt"]

[training]
tokens = 2_457_600
"""


def write_recipe(folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    # Topics repeat one another, which would put held-out paragraphs in the training part.
    parts = (part for topic in topics.values() for part in topic.split("\n\n"))
    # Tables and rules would teach a small model to write little but spaces and dashes.
    paragraphs = dict.fromkeys(" ".join(part.split()) for part in parts if not _RULE.search(part))
    (folder / "python-reference.txt").write_text("\n\n".join(paragraphs), encoding="utf-8")
    (folder / "recipe.toml").write_text(_RECIPE)
    return folder / "recipe.toml"
