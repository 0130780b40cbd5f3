"""Put a block's arguments into its layers: `$width`, or arithmetic such as `4 * $width`."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from xbench.errors import brief, unknown

_ARGUMENT = re.compile(r"\$(\w+)")
_MAX_EXPRESSION_LENGTH = 200
_MAX_RESULT = 2**60
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_HELP = "use numbers, $arguments, + - * / // %, not, one comparison and brackets"


def substituted(value: Any, arguments: Mapping[str, Any], depth: int = 0) -> Any:
    """Replace the $arguments in a value, and evaluate any arithmetic on them. Raise ValueError with
    the cause if that fails."""
    if isinstance(value, list):
        return [substituted(item, arguments, depth + 1) for item in value]
    if not isinstance(value, str) or "$" not in value:
        return value
    for name in _ARGUMENT.findall(value):
        if name not in arguments:
            raise ValueError(unknown("argument", name, arguments))
    if _ARGUMENT.fullmatch(value):
        found = arguments[value[1:]]
        # Lists put into lists, block after block, would grow without bound.
        if depth and isinstance(found, list) and any(isinstance(item, list) for item in found):
            raise ValueError(f"{value} is a list of lists, so it cannot go into another list")
        return found
    try:
        return _evaluate(_parsed(value), arguments)
    except (SyntaxError, TypeError, ValueError, ArithmeticError):
        raise ValueError(f"cannot work out {brief(value)}; {_HELP}") from None


@lru_cache(maxsize=1024)
def _parsed(text: str) -> ast.expr:
    if len(text) > _MAX_EXPRESSION_LENGTH:
        raise SyntaxError
    return ast.parse(_ARGUMENT.sub(r"_\1", text.strip()), mode="eval").body


def _evaluate(node: ast.expr, arguments: Mapping[str, Any]) -> float:
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.Name(id=name) if name[1:] in arguments and name[0] == "_":
            given = arguments[name[1:]]
            return given if isinstance(given, int) else _whole_if_possible(float(given))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_evaluate(operand, arguments)
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return not _evaluate(operand, arguments)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
            type(op) in _OPERATORS
        ):
            result = _OPERATORS[type(op)](_evaluate(left, arguments), _evaluate(right, arguments))
            if abs(result) < _MAX_RESULT:
                return _whole_if_possible(result)
    raise ValueError


def _whole_if_possible(number: float) -> float:
    return int(number) if isinstance(number, float) and number.is_integer() else number
