"""What help and messages say of the commands is true."""

import re
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from barnraise.cli.main import build_app
from tests.formats.surface import commands

ROOT = Path(__file__).parents[2]
NAMED = re.compile(r"([Rr]un |with |: )?(?:`|<code>)barnraise ([a-z][^`<]*)")


def test_no_help_shows_a_python_type():
    root = typer.main.get_command(app := build_app())
    shown = {
        path: CliRunner().invoke(app, [*path.split()[1:], "--help"], env={"COLUMNS": "200"}).output
        for path in commands(root)
        if path != "barnraise manage"  # Its help is Django's.
    }
    assert [path for path, text in shown.items() if "Usage:" not in text] == []
    assert re.findall(r"<[a-z][^<>\n]*>", "".join(shown.values())) == []
    assert re.search(r"--device +auto\|cuda.*--threads +THREADS", shown["barnraise run"], re.DOTALL)


def named_commands():
    """Each with whether its reader is told to run it as it stands."""
    for folder in ("trainer_native/barnraise", "web/barnraise_web"):
        for path in (*(ROOT / folder).rglob("*.py"), *(ROOT / folder).rglob("*.html")):
            code = re.sub(r'(?s)""".*?"""', "", path.read_text())
            for told, line in NAMED.findall(code):
                filled = re.sub(r"{+[^{}]*}+", "1", line).replace("LEASE", "0" * 32)
                yield path.name, bool(told), filled.split()


def test_every_command_that_a_message_names_exists_and_advice_is_whole():
    root, named = typer.main.get_command(build_app()), list(named_commands())
    assert len(named) > 50
    for file, is_advice, words in named:
        command = root
        while words and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        try:
            if is_advice or words:
                command.make_context("barnraise", words)
        except Exception as error:
            pytest.fail(f"{file} names `{command.name}` wrongly: {error.format_message()}")
