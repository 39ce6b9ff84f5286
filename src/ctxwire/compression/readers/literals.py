"""Reads what Python prints for its values, as `repr` and `pprint` do. Nothing in it is ever run."""

import ast
import re
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any

from ctxwire.compression.readers.values import Number, TooDeep, quote, read_json

# Python's parser needs about a hundred times the text's size in memory. A longer text is read line by line.
LONGEST_LITERAL = 4 * 2**20

_STARTS_AS_LITERAL = re.compile(r"\s*(?:[\[({]|[A-Za-z][\w.]*\()").match
_QUOTED = r"""'(?:[^'\\\n]++|\\.)*+'|"(?:[^"\\\n]++|\\.)*+\""""
_STRING = re.compile(f"({_QUOTED})")
_STRING_OR_OBJECT = re.compile(rf"{_QUOTED}|(<[A-Za-z_][^<>\n]{{0,300}}>)")
# The parser warns of an escape that it does not know, and `repr` writes none.
_UNKNOWN_ESCAPE = re.compile(r"""\\[^\\'"nrtxuU]""").search
# What is printed as one of these around a value stands for that value.
_WRAPPED_NUMBERS = re.compile(r"Decimal|(?:u?int|float)\d+").fullmatch


def read_literals(text: str) -> list[Any] | None:
    """Returns the one value of the text, or the one of each of its lines. Returns None if it is anything else."""
    if not _STARTS_AS_LITERAL(text) or not text.rstrip().endswith(("]", ")", "}")):
        return None
    if _UNKNOWN_ESCAPE(text.replace("\\\\", "")):
        return None
    # Most literals are JSON in another spelling, whose parser is several times as fast and needs little memory.
    return read_json(_respelled(text)) or _parsed(text)


def _respelled(text: str) -> str:
    """Returns the text with its strings and constants as JSON has them, or "" if that cannot be done."""
    parts = _STRING.split(text)
    between = "\0".join(parts[::2])
    if "(" in between or "\0" in text:
        return ""
    parts[::2] = between.replace("True", "true").replace("False", "false").replace("None", "null").split("\0")
    try:
        parts[1::2] = [quote(ast.literal_eval(part) if "\\" in part else part[1:-1]) for part in parts[1::2]]
    except (SyntaxError, ValueError):
        return ""
    return "".join(parts)


def _parsed(text: str) -> list[Any] | None:
    if len(text) > LONGEST_LITERAL:
        return None
    if "<" in text:
        # An object that has no literal, such as <Status.PAID: 1>, becomes a string.
        text = _STRING_OR_OBJECT.sub(lambda found: repr(found[0]) if found[1] else found[0], text)
    try:
        values = [_value(statement) for statement in ast.parse(text.strip()).body]
    except SyntaxError as error:
        if "too many nested" in str(error):
            raise TooDeep from None
        return None
    except (ValueError, RecursionError, MemoryError):
        return None
    return values if all(type(value) in (dict, list) for value in values) else None


def _value(node: ast.AST | None) -> Any:
    """Returns the node as a JSON value, or raises ValueError if it is code and not data."""
    if type(node) is ast.Constant:
        value = node.value
        if value is None or type(value) in (str, bool):
            return value
        return Number(repr(value)) if type(value) in (int, float) else ast.unparse(node)
    if type(node) is ast.Dict:
        return dict(zip(map(_key, node.keys), map(_value, node.values), strict=True))
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        return list(map(_value, node.elts))
    if type(node) is ast.Expr:
        return _value(node.value)
    if type(node) is ast.Call:
        return _object(node)
    if type(node) is ast.UnaryOp and type(node.op) is ast.USub and type(_value(node.operand)) is Number:
        return Number(ast.unparse(node))
    if isinstance(node, ast.Name | ast.Attribute | ast.UnaryOp):
        return ast.unparse(node)
    raise ValueError("It is no literal.")


def _key(node: ast.AST | None) -> str:
    key = _value(node)
    return key if node is None or type(key) is str else ast.unparse(node)


def _object(call: ast.Call) -> Any:
    """Returns what a printed object holds: a record's fields, a date, or the value that it wraps."""
    name = ast.unparse(call.func).rpartition(".")[2]
    arguments = list(map(_value, call.args))
    fields = {str(keyword.arg): _value(keyword.value) for keyword in call.keywords}
    if name in ("date", "datetime") and fields in ({}, {"tzinfo": "datetime.timezone.utc"}):
        with suppress(TypeError, ValueError, OverflowError):
            numbers: list[Any] = list(map(int, arguments))
            moment = date(*numbers) if name == "date" else datetime(*numbers, tzinfo=UTC if fields else None)  # type: ignore[misc]
            return moment.isoformat()
    if fields and not arguments and name != "timedelta":
        return fields
    if len(arguments) != 1 or fields:
        return ast.unparse(call)
    [wrapped] = arguments
    if _WRAPPED_NUMBERS(name) and isinstance(wrapped, str) and wrapped.replace(".", "").lstrip("-").isdecimal():
        return Number(wrapped)
    if name == "OrderedDict" and type(wrapped) is list and all(type(pair) is list for pair in wrapped):
        return {str(key): value for key, value in wrapped}
    return ast.unparse(call) if type(wrapped) is Number else wrapped
