"""A step's parameters in its SQL template: values to an `if` or a `for`, literals in print."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import total_ordering
from typing import Any

from dpone.contracts.lexer import quoted, tokenize
from dpone.manifest.python.transformations import ParameterValue
from dpone.manifest.sql.tokens import mistake

# Noncharacters, which stand around a printed literal until its place has been checked.
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"


@total_ordering
@dataclass(frozen=True, eq=False)
class Parameter:
    """It has no arithmetic, since the result would not be printed as a literal."""

    _value: Any

    def __str__(self) -> str:
        sql = _literal(self._value)
        return f"{_OPEN}{sql}{_CLOSE}" if "'" in sql else sql

    def __bool__(self) -> bool:
        return bool(self._value)

    def __eq__(self, other: object) -> bool:
        return bool(_plain(self) == _plain(other))

    def __lt__(self, other: object) -> bool:
        return bool(self._value < _plain(other))

    def __hash__(self) -> int:
        return hash(self._value)

    def __int__(self) -> int:
        return int(self._value)

    def __float__(self) -> float:
        return float(self._value)

    def __len__(self) -> int:
        return len(self._value)

    def __contains__(self, item: object) -> bool:
        return _plain(item) in self._value

    def __iter__(self) -> Iterator[object]:
        return map(in_template, self._value)


def in_template(value: ParameterValue) -> object:
    return value if isinstance(value, bool) else Parameter(value)


def unmarked(sql: str) -> str:
    return sql.replace(_OPEN, "").replace(_CLOSE, "")


def with_literals_checked(marked: str) -> str:
    """The rendered SQL. Raises if a literal's text would be read as SQL, and not as a value."""
    sql = unmarked(marked)
    tokens = tokenize(sql, "clickhouse") if _OPEN in marked else []
    for found in re.finditer(f"{_OPEN}([^{_OPEN}{_CLOSE}]*)", marked):
        start = len(unmarked(marked[: found.start()]))
        end = start + len(found[1])
        first = next((each for each in tokens if each.end > start), None)
        if first and first.start != start and first.start < end:
            raise mistake(
                sql,
                start,
                "A parameter is inside quotes, or ends a comment, but it is already quoted.",
                "Write {{ name }} by itself. To add text, write concat('…', {{ name }}).",
            )
    return sql


def _plain(value: object) -> Any:
    value = value._value if isinstance(value, Parameter) else value
    return [*map(_plain, value)] if isinstance(value, list | tuple) else value


def _literal(value: ParameterValue) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, Decimal):
        digits = f"{value:f}"
        return f"toDecimal128('{digits}', {len(digits.partition('.')[2])})"
    if isinstance(value, str):
        return quoted(value, "'").replace(_OPEN, r"\xEF\xB7\x90").replace(_CLOSE, r"\xEF\xB7\x91")
    # A minus sign after another would start a comment.
    return f"({value})" if value < 0 else str(value).lower()
