"""The formula of `--keep`, which is evaluated for many records at once."""

import ast
import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

ALL = "all"
LAST = "last"
MAX_LENGTH = 300

Values = Mapping[str, NDArray[Any]]  # by the name of a result: a row for each record
_Term = Callable[[Values], Any]

_MEASURES = ("max", "min", "mean", "sum")
_OPERATORS: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.true_divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
}


def _applied(function: Any, *terms: _Term) -> _Term:
    return lambda values: np.asarray(function(*[term(values) for term in terms]), np.float64)


def _joined(function: Any, terms: list[_Term]) -> _Term:
    return functools.reduce(lambda left, right: _applied(function, left, right), terms)


class Condition:
    """A formula over a record's scalar results. Raises ValueError for any other text. It never runs as Python."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        self.reads: list[tuple[str, int | None]] = []  # each result that it names, and the index into it
        self.measures: list[str] = []  # those of them that the device must add, such as max(image)
        self.negative_limits: dict[str, float] = {}  # by the name of each result that it compares with one
        if len(self.text) > MAX_LENGTH:
            raise ValueError(text)
        try:
            self._term = self._compile(ast.parse(self.text, mode="eval").body)
        except (SyntaxError, KeyError, OverflowError, RecursionError, MemoryError):
            raise ValueError(text) from None
        if not self.reads:
            raise ValueError(text)

    def holds(self, values: Values) -> NDArray[np.bool_]:
        """For each record. A formula whose value is NaN does not hold."""
        with np.errstate(all="ignore"):
            holds: NDArray[np.bool_] = np.abs(self._term(values)) > 0
        return holds

    def _read(self, name: str, index: int | None = None) -> _Term:
        self.reads.append((name, index))
        return lambda values: values[name][:, index or 0].astype(np.float64)

    def _note_limit(self, result: ast.expr, limit: ast.expr) -> None:
        match limit:
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as size)) if size:
                name = ast.unparse(result.value if isinstance(result, ast.Subscript) else result)
                self.negative_limits[name] = -size

    def _compile(self, node: ast.expr) -> _Term:
        match node:
            case ast.Constant(value=int() | float() as constant):
                number = float(constant)
                return lambda _: number
            case ast.Name(id=name):
                return self._read(name)
            case ast.Subscript(value=ast.Name(id=name), slice=ast.Constant(value=int() as index)):
                return self._read(name, index)
            case ast.Call(func=ast.Name(id=function), args=[ast.Name(id=name)], keywords=[]) if function in _MEASURES:
                self.measures.append(f"{function}({name})")
                return self._read(self.measures[-1])
            case ast.Call(func=ast.Name(id="abs"), args=[argument], keywords=[]):
                return _applied(np.abs, self._compile(argument))
            case ast.UnaryOp(op=operator, operand=operand):
                return _applied(_OPERATORS[type(operator)], self._compile(operand))
            case ast.BinOp(left=left, op=operator, right=right):
                return _applied(_OPERATORS[type(operator)], self._compile(left), self._compile(right))
            case ast.BoolOp(op=operator, values=operands):
                return _joined(_OPERATORS[type(operator)], [self._compile(one) for one in operands])
            case ast.Compare(left=left, ops=operators, comparators=others):
                terms = [self._compile(one) for one in (left, *others)]
                for first, second in itertools.pairwise((left, *others)):
                    self._note_limit(first, second)
                    self._note_limit(second, first)
                pairs = [_applied(_OPERATORS[type(one)], *terms[at : at + 2]) for at, one in enumerate(operators)]
                return _joined(np.logical_and, pairs)
        raise SyntaxError


def condition_of(keep: str | None) -> Condition | None:
    """None if the value of `keep` is no formula."""
    return None if keep in (None, ALL, LAST) else Condition(str(keep))


def keep_text(text: str) -> str:
    condition_of(text.strip())
    return text.strip()


def arrays_text(text: str) -> str:
    """The usual spelling of a list of arrays."""
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names or "\0" in text:
        raise ValueError(text)
    return ",".join(dict.fromkeys(name.replace(" ", "") if "(" in name else name for name in names))


def measures_for(keep: str | None, arrays: str | None) -> tuple[str, ...]:
    """The measures that a save with these options needs from the device."""
    condition = condition_of(keep)
    named = [name for name in (arrays or "").split(",") if name.partition("(")[0] in _MEASURES and name.endswith(")")]
    return tuple(dict.fromkeys([*(condition.measures if condition else ()), *named]))
