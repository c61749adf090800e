"""A rule gives the SQL of one of PySpark's functions. These are the parts that all rules share.

An argument's annotation says what it takes. For a `Column`, text is a column's name; for an
`Operand`, it is text. An `int` or a `str` must be written in the code.
"""

from collections.abc import Callable
from typing import Annotated

from dpone.manifest.python.portable.casts import cast, moment
from dpone.manifest.python.portable.values import (
    DATE,
    NULL,
    STRING,
    Type,
    Value,
    mismatch,
    unsupported,
)

Column = Annotated[Value, "a column or its name"]
Count = Annotated[Value, "a column, its name or an integer"]
Operand = Annotated[Value, "a column or a value"]
Rule = Callable[..., Value]


def expect(value: Value, *types: Type) -> str:
    """The value's SQL, in the first of these types."""
    if value.type == STRING and DATE in types:
        value = moment(value)
    if value.type not in (*types, NULL):
        raise mismatch(f"This needs {types[0]}, and is given {value.type}.")
    return cast(value, types[0]).sql


def simple(sql: str, result: Type, *takes: Type) -> Rule:
    """A function of one column, which stands at {} in the SQL."""

    def rule(col: Column, /) -> Value:
        return Value(sql.format(expect(col, *takes)), result)

    return rule


def on_two(rule: Callable[[Value, Value], Value]) -> Rule:
    """An operator, or a method of one argument."""

    def method(self: Operand, other: Operand, /) -> Value:
        return rule(self, other)

    return method


def within(number: int, least: int, most: int) -> int:
    if not least <= number <= most:
        raise unsupported(f"{number} is out of range here.", f"Give {least:,} to {most:,}.")
    return number
