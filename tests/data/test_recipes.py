import pytest

from barnraise.data.recipes import read_recipe
from barnraise.protocol.errors import RefusedError

RECIPE = '[data]\nfiles = ["text/é.txt"]\n'


@pytest.fixture
def path(tmp_path):
    (tmp_path / "text").mkdir()
    (tmp_path / "text/é.txt").write_text("words")
    return tmp_path / "barn.toml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_paths_are_relative_to_the_recipe_and_the_name_is_the_files(path, encoding):
    path.write_text(RECIPE, encoding=encoding, newline="\r\n")
    recipe = read_recipe(path)
    assert (recipe.name, recipe.data.files[0].path) == ("barn", str(path.parent / "text/é.txt"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_a_recipe_in_an_encoding_that_it_does_not_state_is_refused(path, encoding):
    path.write_text(RECIPE, encoding=encoding)
    with pytest.raises(RefusedError, match="Save it as UTF-8"):
        read_recipe(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name = \u201cbarn\u201d\n", "line 1.*straight quotes"),
        ('[data]\nfiles = ["C:\\data\\a.txt"]\n', "line 2.*forward slashes"),
        (RECIPE + "held_out = 0,05\n", "line 3.*without commas"),
        ("name: barn\n", "key = value"),
        (RECIPE.replace("é", "e"), "no file at .*e.txt"),
        ("a = " + "[" * 50_000, "nested too deeply"),
        ("#" * 600_000, "too large for a recipe"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_is_not_a_recipe_says_why(path, text, cause):
    path.write_text(text, encoding="utf-8")
    with pytest.raises(RefusedError, match=cause):
        read_recipe(path)
