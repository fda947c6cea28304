"""The demo's own recipe, on text that every Python has."""

from pathlib import Path
from pydoc_data.topics import topics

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
    paragraphs = dict.fromkeys(part for topic in topics.values() for part in topic.split("\n\n"))
    (folder / "python-reference.txt").write_text("\n\n".join(paragraphs), encoding="utf-8")
    (folder / "recipe.toml").write_text(_RECIPE)
    return folder / "recipe.toml"
