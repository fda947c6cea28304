"""Jinja's sandbox keeps a template away from Python's insides. This one adds a budget.

Every loop, call and filter is a step, and every value is paid for by its size.
"""

import json
from collections.abc import Callable, Iterable
from datetime import date
from functools import wraps
from typing import Any, NoReturn, cast

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from barnraise.data.refusals import quoted
from barnraise.data.templates import budgets
from barnraise.data.templates.budgets import COSTS, OverBudgetError, paid, spend, step

# Some chat templates state the day. The same record must give the same tokens on any day.
TODAY = date(2025, 1, 1)
_LOOPING_FILTERS = "list map max min reject rejectattr select selectattr sort unique"
_FILTERS = (
    "abs capitalize center count d default dictsort e escape first float format indent int items "
    "last length lower replace reverse round safe string title trim truncate upper wordcount "
) + _LOOPING_FILTERS
_TEXT_METHODS = (
    "capitalize casefold center count endswith find format index isalnum isalpha isdigit islower "
    "isnumeric isspace isupper join ljust lower lstrip partition removeprefix removesuffix replace "
    "rfind rindex rjust rpartition rsplit rstrip split splitlines startswith strip title upper "
    "zfill"
)
_METHODS = frozenset([*_TEXT_METHODS.split(), "get", "items", "keys", "values", "copy"])
_QUICK_TESTS = ("defined", "undefined", "none", "string", "mapping", "iterable", "true", "false")


class _Metering(NodeTransformer):
    """This transformer meters the operations that Jinja would otherwise compile to bare Python."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        if isinstance(node, nodes.Include | nodes.Import | nodes.FromImport | nodes.Extends):
            raise SecurityError("it loads another file")
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = _through("stepped", node.iter)
        elif isinstance(node, nodes.Add):
            # Chat templates are mostly long sums of text, and one call for all of it is quicker.
            is_sum = isinstance(node.left, nodes.Filter) and node.left.name == "_added"
            total = cast(nodes.Filter, node.left) if is_sum else _through("added", node.left)
            total.args.append(node.right)
            return total
        elif isinstance(node, nodes.Concat):
            return _through("concat", nodes.List(node.nodes))
        elif isinstance(node, nodes.Compare) and not _is_quick(node):
            return _through("step", node)
        elif _builds(node):
            return _through("paid", node)
        return node


def _is_quick(comparison: nodes.Compare) -> bool:
    return all(each.op == "eq" and isinstance(each.expr, nodes.Const) for each in comparison.ops)


def _builds(node: nodes.Node) -> bool:
    if isinstance(node, nodes.Getitem):
        return isinstance(node.arg, nodes.Slice)
    is_tuple = isinstance(node, nodes.Tuple) and node.ctx == "load"
    return is_tuple or isinstance(node, nodes.List | nodes.Dict)


def _through(name: str, node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, f"_{name}", [], [], None, None, lineno=node.lineno)


class _Generation(Extension):
    """This extension accepts the tag with which transformers marks answers.

    The `chats` module finds the answers without that tag.
    """

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


class _Namespace(Namespace):
    def __repr__(self) -> str:
        """Hide the contents. Namespaces can hold each other, and would then print without bound."""
        return "<Namespace>"


def _concat(pieces: Iterable[Any]) -> str:
    texts, length = [], 0
    for piece in pieces:
        texts.append(piece)
        length += len(piece)
        if length > budgets.MAX_VALUE_CHARACTERS:
            break
    spend(length)
    return "".join(texts)


def _joined(items: Iterable[Any], separator: Any = "", attribute: Any = None) -> str:
    items = items if attribute is None else (item[attribute] for item in items)
    texts = [str(paid(item)) for item in budgets.stepped(items)]
    spend(len(texts) * len(str(separator)))
    return str(separator).join(texts)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Write JSON as transformers does. Jinja's own filter escapes the characters of HTML."""
    spend(budgets.json_cost(value, indent, separators))
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _raise(message: Any) -> NoReturn:
    raise jinja2.TemplateError(str(message))


def _today(pattern: str) -> str:
    spend(budgets.percent_cost(pattern))
    return TODAY.strftime(pattern)


def _metered(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    first = int(hasattr(function, "jinja_pass_arg"))  # Then Jinja puts its own argument first.
    cost, loops = COSTS.get(name), name in _LOOPING_FILTERS.split()

    @wraps(function)
    def metered(*args: Any, **kwargs: Any) -> Any:
        step()
        if cost:
            spend(cost(*args[first:], **kwargs))
        if loops and args[first]:
            args = (*args[:first], budgets.stepped(args[first]), *args[first + 1 :])
        return paid(function(*args, **kwargs))

    return metered


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("*", "**", "%"))
    concat = staticmethod(_concat)

    def __init__(self, strict: bool) -> None:
        super().__init__(
            trim_blocks=not strict,
            lstrip_blocks=not strict,
            undefined=jinja2.StrictUndefined if strict else jinja2.Undefined,
            extensions=[_Generation, loopcontrols],
            finalize=budgets.printed,
            optimized=False,
        )
        filters = {name: self.filters[name] for name in _FILTERS.split()}
        filters |= {"join": _joined, "tojson": _to_json}
        self.filters = {name: _metered(each, name) for name, each in filters.items()}
        self.filters["_stepped"], self.filters["_paid"] = budgets.stepped, paid
        self.filters["_concat"], self.filters["_step"] = _joined, budgets.after_step
        self.filters["_added"] = budgets.added
        tests: dict[str, Any] = self.tests
        tests |= {name: _metered(tests[name], name) for name in tests.keys() - _QUICK_TESTS}
        self.globals = {
            "range": self.globals["range"],
            "dict": lambda *args, **kwargs: dict(*args, **kwargs),
            "namespace": lambda *args, **kwargs: _Namespace(*args, **kwargs),
            "raise_exception": _raise,
            "strftime_now": _today,
        }

    def metered(self, tree: nodes.Template) -> jinja2.Template:
        return self.from_string(_Metering().visit(tree).set_environment(self))

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Look up an attribute, and skip the sandbox's checks in the usual cases, which need none.

        The checks would otherwise take most of a render's time.
        """
        if type(obj) is dict and attribute in obj and not hasattr(dict, attribute):
            return obj[attribute]
        if type(obj) is LoopContext and attribute in ("first", "last", "index", "index0"):
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        raise SecurityError(f"it uses {quoted(attribute)}")

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        if not (safe := super().wrap_str_format(value)):
            return None

        def formatted(*args: Any, **kwargs: Any) -> str:
            spend(budgets.braces_cost(value.__self__, *args, **kwargs))
            return safe(*args, **kwargs)

        return formatted

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        step()
        spend(budgets.operation_cost(operator, left, right))
        return paid(self.binop_table[operator](left, right))

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        step()
        owner = getattr(function, "__self__", None)
        if owner is not None and not isinstance(owner, LoopContext):
            name = function.__name__
            if name not in _METHODS:
                raise SecurityError(f"it calls {quoted(name)}")
            if name == "join":
                return _joined(args[0], owner)
            if name in COSTS:
                spend(COSTS[name](owner, *args))
        elif isinstance(function, LoopContext):
            args = (budgets.stepped(args[0]),)
        elif isinstance(function, Macro):
            paid(args)  # A macro's spare arguments become a tuple, which it can pass on twice.
            paid([value for key, value in kwargs.items() if not key.startswith("_")])
        try:
            return paid(super().call(context, function, *args, **kwargs))
        except OverflowError:
            raise OverBudgetError("loops over too long a range") from None
