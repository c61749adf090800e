"""The methods of a DataFrame that are in the subset. Each gives a frame with its own SQL."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dpone.contracts.lexer import quoted
from dpone.contracts.model_sql import FENCE
from dpone.manifest.python.portable.arithmetic import ordered
from dpone.manifest.python.portable.casts import alike, cast
from dpone.manifest.python.portable.expressions import (
    UNKNOWN,
    Expr,
    Field,
    Scope,
    as_column,
    as_columns,
    placing,
)
from dpone.manifest.python.portable.functions import coalesce, expect, same
from dpone.manifest.python.portable.values import (
    BOOLEAN,
    DOUBLE,
    STRING,
    Value,
    literal,
    mismatch,
    unsupported,
)
from dpone.manifest.reading.problems import Invalid, choose

# The SQL means the same whatever the server's profile says.
_SETTINGS = (
    "join_use_nulls = 1, transform_null_in = 0, precise_float_parsing = 1,"
    " aggregate_functions_null_for_empty = 0, empty_result_for_aggregation_by_empty_set = 0,"
    " short_circuit_function_evaluation = 'enable', least_greatest_legacy_null_behavior = 0,"
    " date_time_output_format = 'simple'"
)
_JOINS = {
    **dict.fromkeys(("inner", "cross"), "ALL INNER"),
    **dict.fromkeys(("left", "leftouter"), "ALL LEFT"),
    **dict.fromkeys(("right", "rightouter"), "ALL RIGHT"),
    **dict.fromkeys(("full", "fullouter", "outer"), "ALL FULL"),
    **dict.fromkeys(("semi", "leftsemi"), "LEFT SEMI"),
    **dict.fromkeys(("anti", "leftanti"), "LEFT ANTI"),
}
_BY_ORDER = re.compile(r"row_number\(|InFrame\(|ROWS BETWEEN| LIMIT ")
_MAX_DEPTH, _MAX_SQL = 100, 2_000_000

Named = tuple[str, Value]


@dataclass(frozen=True, eq=False)
class Frame:
    """`rows` is what follows FROM. It is `thinned` if a filter or a join chose them.

    `made_by` is the method that gave this frame, with the frame before and its arguments.
    """

    rows: str
    fields: tuple[Field, ...]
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

    def field(self, name: object) -> Field:
        if not isinstance(name, str):
            raise unsupported("A column's name is needed here.", "Write it as text.")
        return Scope(self.fields).field(as_column(name))

    def new_field(self, name: str, value: Value) -> Field:
        id = f"{name}#{next(self.numbers)}"
        return Field(name, value.type, id, id)

    def nested(self, sql: str, fields: Sequence[Field], *, thinned: bool = False) -> "Frame":
        if self.depth >= _MAX_DEPTH or len(sql) > _MAX_SQL:
            fix = "Add columns together with withColumns, or put a sink on the way."
            raise unsupported("This step is too long for one statement.", fix)
        return Frame(f"({sql})", tuple(fields), self.numbers, self.depth + 1, thinned)

    def computing(self, columns: Sequence[Field | Named], tail: str = "") -> "Frame":
        """Keeps each `Field`, and computes the others."""
        fields = [each if isinstance(each, Field) else self.new_field(*each) for each in columns]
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

    def named(self, expr: Expr, scope: Scope) -> Field | Named:
        if expr.op in ("col", "own"):
            scope.value(expr)
            return scope.field(expr)
        if expr.op == "alias":
            return _name(expr.args[1]), scope.value(expr.args[0])
        value, inner = scope.value(expr), expr.args[0] if expr.op == "cast" else None
        if inner and inner.op in ("col", "own"):
            return scope.field(inner).name, value
        with placing(expr.mark):
            raise unsupported("This column has no name.", 'Add .alias("name").')


@dataclass(frozen=True)
class Groups:
    frame: Frame
    keys: tuple[Expr, ...]


def _name(name: object) -> str:
    if not isinstance(name, str) or not name or {*name} & {*".`*"}:
        raise unsupported("This is no name for a column.", "Write text with no dot, star or `.")
    return name


def _value(field: Field) -> Value:
    return Value(field.sql, field.type)


def _select(frame: Frame, /, *cols: object) -> Frame:
    columns: list[Field | Named] = []
    for expr in as_columns(cols):
        qualifier, _, name = expr.args[0].rpartition(".") if expr.op == "col" else ("", "", "")
        if name == "*" and (every := [f for f in frame.fields if qualifier in ("", f.qualifier)]):
            if qualifier and any(each.parted for each in every):
                message = f"To Spark, '{qualifier}.*' also has that frame's own keys of the join."
                raise unsupported(message, "Name the columns, or join on a condition.")
            columns += every
        else:
            columns.append(frame.named(expr, Scope(frame.fields, windows=True)))
    if not columns:
        raise unsupported("No column is selected.", "Name one.")
    return frame.computing(columns)


def _with_columns(frame: Frame, columns: object, /) -> Frame:
    if not isinstance(columns, dict) or not all(isinstance(e, Expr) for e in columns.values()):
        raise unsupported("Each name needs a column here.", "Write F.col(…) or F.lit(…).")
    scope, have = Scope(frame.fields, windows=True), {each.name.lower() for each in frame.fields}
    values = {_name(name): scope.value(expr) for name, expr in columns.items()}
    replaced = {frame.field(name).name for name in values if name.lower() in have}
    kept = [(f.name, values[f.name]) if f.name in replaced else f for f in frame.fields]
    return frame.computing([*kept, *(each for each in values.items() if each[0] not in replaced)])


def _with_column(frame: Frame, /, colName: str, col: object) -> Frame:
    return _with_columns(frame, {_name(colName): col})


def _renamed(frame: Frame, /, existing: str, new: str) -> Frame:
    old = frame.field(existing)
    # To Spark it is then another column, which neither `frame.old` nor an alias finds.
    moved = replace(old, name=_name(new), origin=f"#{next(frame.numbers)}", qualifier="")
    return frame.computing([moved if each is old else each for each in frame.fields])


def _drop(frame: Frame, /, *cols: object) -> Frame:
    gone: list[Field] = []
    for col in cols:
        # A name drops every column that has it.
        named = [f for f in frame.fields if isinstance(col, str) and f.name.lower() == col.lower()]
        expr = as_column(col if not isinstance(col, str) else _name(col))
        if expr.op not in ("col", "own"):
            raise unsupported("Only a column can be dropped.", "Name one.")
        gone += named or [Scope(frame.fields).field(expr)]
    if not (kept := [each for each in frame.fields if each not in gone]):
        raise unsupported("This drops every column.", "Keep one.")
    return frame.computing(kept)


def _alias(frame: Frame, /, alias: str) -> Frame:
    return frame.computing([replace(f, qualifier=_name(alias), parted=False) for f in frame.fields])


def _condition(given: object) -> Expr:
    if not isinstance(given, Expr):
        raise unsupported("A condition is a column here, not SQL.", 'Write it like F.col("a") > 1.')
    return given


def _filter(frame: Frame, /, condition: object) -> Frame:
    return _where(frame, Scope(frame.fields).value(_condition(condition)))


def _where(frame: Frame, condition: Value) -> Frame:
    sql = expect(condition, BOOLEAN)
    # ClickHouse would take the parts of an AND apart, and reorder them.
    sql = f"ifNull({sql}, false)" if condition.may_fail else sql
    rows = f"SELECT * FROM {frame.fenced(condition)} WHERE {sql}"
    return frame.nested(rows, frame.fields, thinned=True)


def _group_by(frame: Frame, /, *cols: object) -> Groups:
    return Groups(frame, as_columns(cols))


def _aggregate(groups: Groups, first: object, /, *others: object) -> Frame:
    frame, exprs = groups.frame, (first, *others)
    if not all(isinstance(each, Expr) for each in exprs):
        raise unsupported("agg takes columns.", 'Write each like F.sum("a").alias("b").')
    keys = [frame.named(each, Scope(frame.fields)) for each in groups.keys]
    grouped = [_as_key(each) for each in keys]
    scope = Scope(frame.fields, [each for each in grouped if isinstance(each, Field)], bool(keys))
    results = [frame.named(each, scope) for each in as_columns(exprs)]
    if not (keys or any(each.aggregates for each in as_columns(exprs))):
        raise unsupported("Nothing is aggregated here.", "Use select.")
    by = ", ".join(each.sql if isinstance(each, Field) else each[1].sql for each in grouped)
    return frame.computing([*grouped, *results], f" GROUP BY {by}" if by else " ")


def _as_key(column: Field | Named) -> Field | Named:
    name, value = (column.name, _value(column)) if isinstance(column, Field) else column
    sql = ordered(value)
    return column if sql == value.sql else (name, Value(sql, value.type))


def _aggregate_all(frame: Frame, first: object, /, *others: object) -> Frame:
    return _aggregate(Groups(frame, ()), first, *others)


def _count_groups(groups: Groups, /) -> Frame:
    return _aggregate(groups, Expr("alias", (Expr("count", (Expr("lit", (1,)),)), "count")))


def _distinct(frame: Frame, /) -> Frame:
    keys = frame.computing([f if f.type.is_list else _as_key(f) for f in frame.fields])
    listed = ", ".join(dict.fromkeys(each.sql for each in keys.fields))
    return keys.nested(
        f"SELECT DISTINCT {listed} FROM {keys.rows}", keys.fields, thinned=keys.thinned
    )


def _drop_duplicates(frame: Frame, /, subset: object = None) -> Frame:
    if subset is not None:
        fix = "Choose the row with F.row_number() over a window, and filter on that."
        raise unsupported("With a subset, each engine may keep another row.", fix)
    return _distinct(frame)


def _union(frame: Frame, /, other: Frame) -> Frame:
    if len(frame.fields) != len(_frame(other).fields):
        message = f"One side has {len(frame.fields)} columns, and the other {len(other.fields)}."
        raise mismatch(message, "Select the same columns from both.")
    pairs = [alike([_value(a), _value(b)]) for a, b in zip(frame.fields, other.fields, strict=True)]
    fields = [frame.new_field(f.name, pair[0]) for f, pair in zip(frame.fields, pairs, strict=True)]
    sides = (
        "SELECT {} FROM {}".format(
            ", ".join(f"{pair[n].sql} AS {f.sql}" for pair, f in zip(pairs, fields, strict=True)),
            side.rows,
        )
        for n, side in enumerate((frame, other))
    )
    deepest = max(frame, other, key=lambda each: each.depth)
    return deepest.nested(" UNION ALL ".join(sides), fields, thinned=frame.thinned or other.thinned)


def _union_by_name(frame: Frame, /, other: Frame, allowMissingColumns: bool = False) -> Frame:
    names = [each.name for each in (*frame.fields, *_frame(other).fields)]

    def arranged(side: Frame) -> Frame:
        have = {each.name.lower() for each in side.fields}
        return side.computing(
            [
                (name, literal(None))
                if allowMissingColumns and name.lower() not in have
                else side.field(name)
                for name in dict.fromkeys(names)
            ]
        )

    return _union(arranged(frame), arranged(other))


def _frame(other: object) -> Frame:
    if not isinstance(other, Frame):
        raise unsupported("Another frame is needed here.", "Give an input, or a frame made of one.")
    return other


def _join(frame: Frame, /, other: Frame, on: object = None, how: object = "inner") -> Frame:
    if not (kind := _JOINS.get(str(how).lower().replace("_", ""))):
        raise unsupported("This is no kind of join.", choose(str(how), _JOINS))
    # Both sides may come from one frame, and then have the same ids.
    fresh = [replace(f, id=f"{f.name}#{next(frame.numbers)}") for f in _frame(other).fields]
    renamed = (f"{old.sql} AS {new.sql}" for old, new in zip(other.fields, fresh, strict=True))
    left, right = list(frame.fields), fresh
    unmatched = {"ALL LEFT": right, "ALL RIGHT": left, "ALL FULL": left + right}.get(kind, ())
    for field in (each for each in unmatched if each.type.is_list):
        message = f"The list '{field.name}' cannot be NULL where the join finds no match."
        raise mismatch(message, "Drop it first.")
    listed = on if isinstance(on, list) else [] if on is None else [on]
    if not listed and kind != "ALL INNER":
        raise unsupported("This join has no condition.", "Give one as `on`.")
    keys: list[tuple[Field, Field]] = []
    if all(isinstance(each, str) for each in listed):
        keys = [(frame.field(_name(n)), Scope(right).field(as_column(n))) for n in listed]
        exprs = [Expr("==", (Expr("id", (a,)), Expr("id", (b,)))) for a, b in keys]
    else:
        exprs = [part for each in listed for part in _conjuncts(_condition(each))]
    conditions = [_joining(each, Scope(left + right)) for each in exprs]
    one = f"{frame.fenced(*conditions)} AS l"
    two = f"(SELECT {', '.join(renamed)} FROM {other.fenced(*conditions)}) AS r"
    matched = " AND ".join(each.sql for each in conditions)
    rows = f"{one} {kind} JOIN {two} ON {matched}" if conditions else f"{one} CROSS JOIN {two}"
    fields = left if kind.startswith("LEFT") else left + right
    ids = ", ".join(dict.fromkeys(each.sql for each in fields))
    deepest = max(frame, other, key=lambda each: each.depth)
    joined = deepest.nested(f"SELECT {ids} FROM {rows}", fields, thinned=True)
    first: list[Field | Named] = [
        (a.name, coalesce(_value(a), _value(b)))
        if kind == "ALL FULL"
        else (b if kind == "ALL RIGHT" else a)
        for a, b in keys
    ]
    hidden = {
        each.qualifier for key in keys for each in key if each in fields and each not in first
    }
    rest = (f for f in fields if not any(f in key for key in keys))
    result = joined.computing(
        [*first, *(replace(f, parted=True) if f.qualifier in hidden else f for f in rest)]
    )
    # Of a column that both sides have from one frame, `frame.name` could mean either.
    both = {each.origin for each in left} & {each.origin for each in right}
    return result.computing(
        [replace(f, origin="") if f.origin in both else f for f in result.fields]
    )


def _conjuncts(expr: Expr) -> list[Expr]:
    return [part for each in expr.args for part in _conjuncts(each)] if expr.op == "&" else [expr]


def _joining(expr: Expr, scope: Scope) -> Value:
    with placing(expr.mark):
        if expr.op == "eqNullSafe":
            return Value(same(*map(scope.value, expr.args)), BOOLEAN)
        return Value(expect(scope.value(expr), BOOLEAN), BOOLEAN)


def _cross_join(frame: Frame, /, other: Frame) -> Frame:
    return _join(frame, other)


def _order_by(frame: Frame, first: object, /, *others: object) -> Frame:
    Scope(frame.fields).order(order := as_columns((first, *others)))
    return replace(frame, order=order)


def _limit(frame: Frame, /, num: int) -> Frame:
    if not frame.order or type(num) is not int or not 0 <= num < 2**31:
        fix = "Write .orderBy(…).limit(10), with nothing between the two."
        raise unsupported("A limit needs an order, or each engine may keep other rows.", fix)
    order = Scope(frame.fields).order(frame.order)
    return frame.nested(f"SELECT * FROM {frame.rows} ORDER BY {order} LIMIT {num}", frame.fields)


def _subset(frame: Frame, names: object) -> Sequence[Field]:
    listed = names if isinstance(names, list | tuple) else [names]
    return frame.fields if names is None else [frame.field(name) for name in listed]


def _or_null(field: Field) -> Value:
    """To fillna and dropna, NaN is a NULL."""
    sql = f"if(isNaN({field.sql}), NULL, {field.sql})" if field.type == DOUBLE else field.sql
    return Value(sql, field.type)


def _fill(frame: Frame, /, value: object, subset: object = None) -> Frame:
    by_name = isinstance(value, dict)
    given = (
        {frame.field(name): each for name, each in value.items()}
        if isinstance(value, dict)
        else dict.fromkeys(_subset(frame, subset), value)
    )
    filled: dict[Field, Named] = {}
    for field, each in given.items():
        # Spark passes a number on as a double.
        if not isinstance(each, str | int | float) or (isinstance(each, int) and abs(each) > 2**53):
            raise unsupported("fillna takes a number, text or a bool.", "Use F.coalesce.")
        of = literal(each).type
        if field.type.is_number if of.is_number else field.type == of in (STRING, BOOLEAN):
            filled[field] = field.name, coalesce(_or_null(field), cast(literal(each), field.type))
        elif by_name:
            raise mismatch(f"'{field.name}' is {field.type}, not {of}.", "Use F.coalesce.")
    return frame.computing([filled.get(each, each) for each in frame.fields])


def _drop_nulls(frame: Frame, /, how: str = "any", *, subset: object = None) -> Frame:
    if how not in ("any", "all") or not (fields := _subset(frame, subset)):
        raise Invalid("dropna needs columns, and how='any' or 'all'.", "Give them.", UNKNOWN)
    present = (f"isNotNull({_or_null(each).sql})" for each in fields)
    return _where(frame, Value((" AND " if how == "any" else " OR ").join(present), BOOLEAN))


FRAME_METHODS: dict[str, Callable[..., Frame | Groups]] = {
    "select": _select,
    **dict.fromkeys(("filter", "where"), _filter),
    "withColumn": _with_column,
    "withColumns": _with_columns,
    "withColumnRenamed": _renamed,
    "drop": _drop,
    "alias": _alias,
    "join": _join,
    "crossJoin": _cross_join,
    **dict.fromkeys(("groupBy", "groupby"), _group_by),
    "agg": _aggregate_all,
    **dict.fromkeys(("union", "unionAll"), _union),
    "unionByName": _union_by_name,
    "distinct": _distinct,
    "dropDuplicates": _drop_duplicates,
    **dict.fromkeys(("orderBy", "sort"), _order_by),
    "limit": _limit,
    "fillna": _fill,
    "dropna": _drop_nulls,
}
GROUP_METHODS: dict[str, Callable[..., Frame]] = {"agg": _aggregate, "count": _count_groups}
