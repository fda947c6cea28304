"""Reading a recipe from a TOML file."""

import re
import tomllib
from pathlib import Path

from barnraise.data.text import read_text
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.limits import MAX_NAME_LENGTH, MAX_RECIPE_BYTES
from barnraise.protocol.recipe import Recipe, parse_recipe
from barnraise.protocol.wording import short_bytes

_HINTS = {
    "[\u2018\u2019\u201c\u201d]": 'Use straight quotes ("), not curly ones.',
    "\u00a0": "The line holds a no-break space; use an ordinary one.",
    r'"[^"]*\\': "Write paths with forward slashes.",
    r"=\s*\d+,\d": "Write numbers as 0.05 or 1_000, without commas.",
    "^```": "Remove the lines with backticks.",
    r"^\s*\w+\s*:": "Recipes are TOML: write key = value.",
}


def read_recipe(path: Path) -> Recipe:
    """The recipe, named after its file if it has no name, with `data.files` made absolute."""
    if not path.is_file():
        raise RefusedError(Code.BAD_RECIPE, f"There is no recipe file at {path}.")
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise RefusedError(
            Code.BAD_RECIPE,
            f"{path} is over {short_bytes(MAX_RECIPE_BYTES)}, too large for a recipe. "
            "Give a TOML file that names the text in data.files.",
        )
    table = _parse_toml("".join(read_text(path, str(path))), path)
    try:
        recipe = parse_recipe({"name": path.stem[:MAX_NAME_LENGTH]} | table)
    except RefusedError as error:
        raise RefusedError(error.code, f"{path} is not a valid recipe:\n{error}") from None

    files = [(path.parent / Path(name).expanduser()).absolute() for name in recipe.data.files]
    for file in files:
        if not file.is_file():
            raise RefusedError(
                Code.BAD_RECIPE,
                f"data.files: there is no file at {file}. Paths are relative to the recipe.",
            )
    return with_files(recipe, [str(file) for file in files])


def with_files(recipe: Recipe, files: list[str]) -> Recipe:
    return recipe.model_copy(update={"data": recipe.data.model_copy(update={"files": files})})


def _parse_toml(text: str, path: Path) -> dict[str, object]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise RefusedError(Code.BAD_RECIPE, f"{path} is nested too deeply.") from None
    except ValueError as error:
        where = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(where[1]) - 1][:1_000] if where else ""
        hint = next((hint for pattern, hint in _HINTS.items() if re.search(pattern, line)), "")
        reason = f"{path} is not valid TOML: {error}. {hint}"
        raise RefusedError(Code.BAD_RECIPE, reason.strip()) from None
