"""The functions of the subset that work on several rows: of a group, or of a window."""

from dataclasses import dataclass

from dpone.manifest.python.portable.arithmetic import number, ordered, quotient, widened
from dpone.manifest.python.portable.casts import cast, common, narrowed, rounded
from dpone.manifest.python.portable.rules import Column, Operand, Rule
from dpone.manifest.python.portable.values import (
    BIGINT,
    DOUBLE,
    INT,
    NULL,
    Type,
    Value,
    decimal,
    literal,
    mismatch,
    scaled,
    unsupported,
)

# Spark leaves room for this many more digits in a sum, and adds this many places to an average.
_SUM_DIGITS, _AVERAGE_PLACES = 10, 4
_NOTHING = literal(None)


@dataclass(frozen=True)
class RowSet:
    """`over` is a window's clause. Only a group is sure to have a row."""

    over: str = ""
    grouped: bool = False

    def call(self, function: str, *values: str) -> str:
        return f"{function}({', '.join(values)}){self.over}"

    def or_null(self, function: str, value: str) -> str:
        """ClickHouse gives 0 for no rows."""
        return self.call(function if self.grouped else f"{function}OrNull", value)


def _count(rows: RowSet, col: Column, /) -> Value:
    counted = [] if col.constant is not None else [col.sql]
    if col.type == NULL:
        raise mismatch("This is always NULL.", "Count a column.")
    return Value(f"toInt64({rows.call('count', *counted)})", BIGINT)


def _count_distinct(rows: RowSet, col: Column, /) -> Value:
    if rows.over or col.type == NULL:
        raise unsupported(
            "Spark counts distinct values only of a column, in a group.", "Use groupBy."
        )
    return Value(f"toInt64({rows.call('uniqExact', ordered(col))})", BIGINT)


def _total(rows: RowSet, col: Value) -> Value:
    """A decimal's sum, in a type that may be too wide for Spark."""
    of = Type("decimal", col.type.digits + _SUM_DIGITS, col.type.scale)
    wide = scaled(col.sql, of.digits, of.scale) if of.digits > 38 else col.sql
    return Value(rows.or_null("sum", wide), of)


def _sum(rows: RowSet, col: Column, /) -> Value:
    if number(col).type.is_integer:
        return narrowed(rows.or_null("sum", widened(col)), BIGINT)
    if col.type == DOUBLE:
        return Value(rows.or_null("sum", col.sql), DOUBLE)
    total = _total(rows, col)
    to = decimal(total.type.digits, total.type.scale)
    return Value(total.sql if to == total.type else rounded(total.sql, total.type, to), to)


def _average(rows: RowSet, col: Column, /) -> Value:
    if not number(col).type.is_decimal:
        return Value(rows.or_null("avg", cast(col, DOUBLE).sql), DOUBLE)
    to = decimal(col.type.digits + _AVERAGE_PLACES, col.type.scale + _AVERAGE_PLACES)
    count = cast(_count(rows, col), decimal(BIGINT.digits, 0))
    return Value(quotient(_total(rows, col), count, to), to)


def _extreme(name: str) -> Rule:
    def rule(rows: RowSet, col: Column, /) -> Value:
        return Value(rows.or_null(name, ordered(col)), col.type)

    return rule


def _rank(name: str) -> Rule:
    def rule(rows: RowSet, /) -> Value:
        return Value(f"toInt32({rows.call(name)})", INT)

    return rule


def _neighbour(name: str, other: str) -> Rule:
    def rule(rows: RowSet, col: Column, /, offset: int = 1, default: Operand = _NOTHING) -> Value:
        ordered(col)
        if default.type != NULL and default.constant is None:
            raise unsupported("The default is a value that is written in the code.", "Write one.")
        if common({col.type, default.type} - {NULL}).kind != col.type.kind:
            raise mismatch(f"The default is {default.type}, and the column is {col.type}.")
        # Without a Nullable type, ClickHouse gives 0 where there is no such row.
        value, absent = (
            f"CAST({cast(v, col.type).sql}, {col.type.or_null})" for v in (col, default)
        )
        return Value(
            rows.call(name if offset >= 0 else other, value, str(abs(offset)), absent), col.type
        )

    return rule


AGGREGATES: dict[str, Rule] = {
    "count": _count,
    **dict.fromkeys(("countDistinct", "count_distinct"), _count_distinct),
    "sum": _sum,
    **dict.fromkeys(("avg", "mean"), _average),
    "min": _extreme("min"),
    "max": _extreme("max"),
}
# These go by a row's place in its window's order.
POSITIONAL: dict[str, Rule] = {
    **{name: _rank(name) for name in ("row_number", "rank", "dense_rank")},
    "lag": _neighbour("lagInFrame", "leadInFrame"),
    "lead": _neighbour("leadInFrame", "lagInFrame"),
}
