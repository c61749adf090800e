"""What PySpark calls a DataFrame: rows as SQL, with the names and types of their columns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dpone.contracts.lexer import quoted
from dpone.contracts.model_sql import FENCE
from dpone.manifest.python.portable.expressions import (
    Expr,
    FrameColumn,
    FrameScope,
    as_column,
    placing,
)
from dpone.manifest.python.portable.values import (
    Value,
    unsupported,
)

# The SQL means the same whatever the server's profile says.
_SETTINGS = (
    "join_use_nulls = 1, transform_null_in = 0, precise_float_parsing = 1,"
    " aggregate_functions_null_for_empty = 0, empty_result_for_aggregation_by_empty_set = 0,"
    " short_circuit_function_evaluation = 'enable', least_greatest_legacy_null_behavior = 0,"
    " date_time_output_format = 'simple'"
)
_BY_ORDER = re.compile(r"row_number\(|InFrame\(|ROWS BETWEEN| LIMIT ")
_MAX_DEPTH, _MAX_SQL = 100, 2_000_000

Named = tuple[str, Value]


@dataclass(frozen=True, eq=False)
class Frame:
    """`rows` is what follows FROM. It is `thinned` if a filter or a join chose them.

    `made_by` is the method that gave this frame, with the frame before and its arguments.
    """

    rows: str
    fields: tuple[FrameColumn, ...]
    numbers: Iterator[int]
    depth: int = 0
    thinned: bool = False
    order: tuple[Expr, ...] = ()
    made_by: tuple[Any, ...] = ()

    def statement(self) -> str:
        columns = ", ".join(f"{each.sql} AS {quoted(each.name)}" for each in self.fields)
        return f"SELECT {columns} FROM {self.rows} SETTINGS {_SETTINGS}"

    @property
    def repeatable(self) -> bool:
        """Whether one input always gives the same rows: no ties to break, no doubles to add."""
        doubles = "Float" in self.rows and re.search(r"\b(sum|avg)(OrNull)?\(", self.rows)
        return not (doubles or _BY_ORDER.search(self.rows.replace(FENCE, "")))

    def field(self, name: object) -> FrameColumn:
        if not isinstance(name, str):
            raise unsupported("A column's name is needed here.", "Write it as text.")
        return FrameScope(self.fields).field(as_column(name))

    def new_field(self, name: str, value: Value) -> FrameColumn:
        id = f"{name}#{next(self.numbers)}"
        return FrameColumn(name, value.type, id, id)

    def nested(self, sql: str, fields: Sequence[FrameColumn], *, thinned: bool = False) -> "Frame":
        if self.depth >= _MAX_DEPTH or len(sql) > _MAX_SQL:
            fix = "Add columns together with withColumns, or put a sink on the way."
            raise unsupported("This step is too long for one statement.", fix)
        return Frame(f"({sql})", tuple(fields), self.numbers, self.depth + 1, thinned)

    def computing(self, columns: Sequence[FrameColumn | Named], tail: str = "") -> "Frame":
        """Keeps each `FrameColumn`, and computes the others."""
        fields = [
            each if isinstance(each, FrameColumn) else self.new_field(*each) for each in columns
        ]
        values = {f.sql: c[1] for f, c in zip(fields, columns, strict=True) if isinstance(c, tuple)}
        if not (values or tail):
            return replace(self, fields=tuple(fields), order=())
        ids = dict.fromkeys(each.sql for each in fields)
        listed = ", ".join(f"{values[id].sql} AS {id}" if id in values else id for id in ids)
        sql = f"SELECT {listed} FROM {self.fenced(*values.values())}{tail}"
        return self.nested(sql, fields, thinned=self.thinned)

    def fenced(self, *values: Value) -> str:
        """ClickHouse may compute a condition before an earlier one that keeps it from failing."""
        risky = self.thinned and any(each.may_fail for each in values)
        return f"(SELECT * FROM {self.rows} {FENCE})" if risky else self.rows

    def named(self, expr: Expr, scope: FrameScope) -> FrameColumn | Named:
        if expr.op in ("col", "own"):
            scope.value(expr)
            return scope.field(expr)
        if expr.op == "alias":
            return column_name(expr.args[1]), scope.value(expr.args[0])
        value, inner = scope.value(expr), expr.args[0] if expr.op == "cast" else None
        if inner and inner.op in ("col", "own"):
            return scope.field(inner).name, value
        with placing(expr.mark):
            raise unsupported("This column has no name.", 'Add .alias("name").')


@dataclass(frozen=True)
class Groups:
    frame: Frame
    keys: tuple[Expr, ...]


def column_name(name: object) -> str:
    if not isinstance(name, str) or not name or {*name} & {*".`*"}:
        raise unsupported("This is no name for a column.", "Write text with no dot, star or `.")
    return name


def as_condition(given: object) -> Expr:
    if not isinstance(given, Expr):
        raise unsupported("A condition is a column here, not SQL.", 'Write it like F.col("a") > 1.')
    return given
