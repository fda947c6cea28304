"""This package runs templates that nobody has vouched for: scientists' own, and hub models'."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError

from barnraise.data.refusals import GuardError, refuse
from barnraise.data.templates import budgets
from barnraise.data.templates.budgets import OverBudgetError
from barnraise.data.templates.sandbox import Sandbox

MAX_SOURCE_CHARACTERS = 100_000
_MAX_CAUSE_LENGTH = 200
_STRICT, _LENIENT = Sandbox(strict=True), Sandbox(strict=False)


class Template:
    """A template is Jinja that runs in a sandbox.

    It raises GuardError if it is at fault itself, and RefusedError if it rejects the values.
    """

    def __init__(self, source: str, name: str = "The template", strict: bool = False) -> None:
        """`strict` makes an unknown name an error, and leaves white space as it is written."""
        self._name = name
        if len(source) > MAX_SOURCE_CHARACTERS:
            raise GuardError(f"{name} is over {MAX_SOURCE_CHARACTERS:,} characters. Shorten it.")
        sandbox = _STRICT if strict else _LENIENT
        with _compiling(name):
            tree = sandbox.parse(source)
            self.names = frozenset(node.name for node in tree.find_all(nodes.Name))
            self._compiled = sandbox.metered(tree)
        # Jinja would merge these into the values through a ChainMap, at every render.
        self._globals = {key: value for key, value in sandbox.globals.items() if key in self.names}
        self._compiled.globals = {}

    def render(self, values: Mapping[str, Any]) -> str:
        budgets.start()
        context = self._compiled.new_context({**self._globals, **values}, shared=True)
        try:
            return Sandbox.concat(self._compiled.root_render_func(context))
        except (SecurityError, OverBudgetError, RecursionError, MemoryError) as error:
            raise _stopped(self._name, error) from None
        except Exception as error:  # A template can bring about any error that Python has.
            refuse(f"{self._name} failed: {_cause(error)}.")


@contextmanager
def _compiling(name: str) -> Iterator[None]:
    budgets.start()  # Jinja works out constants as it compiles.
    try:
        yield
    except jinja2.TemplateSyntaxError as error:
        raise GuardError(f"{name} is not valid, on line {error.lineno}: {_cause(error)}.") from None
    except (SecurityError, OverBudgetError, RecursionError, MemoryError) as error:
        raise _stopped(name, error) from None
    except (SyntaxError, ValueError) as error:
        raise GuardError(f"{name} is not valid: {_cause(error)}.") from None


def _stopped(name: str, error: Exception) -> GuardError:
    if isinstance(error, SecurityError):
        return GuardError(f"{name} reaches outside its sandbox: {_cause(error)}. Take that out.")
    cause = error if isinstance(error, OverBudgetError) else "recurses or nests too deeply"
    return GuardError(f"{name} {cause}. Simplify it.")


def _cause(error: Exception) -> str:
    return str(error)[:_MAX_CAUSE_LENGTH].rstrip(".").encode(errors="replace").decode()
