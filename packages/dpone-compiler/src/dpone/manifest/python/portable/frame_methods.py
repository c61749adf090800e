"""The methods of a DataFrame that are in the subset. Each gives a frame with its own SQL."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from dpone.manifest.python.portable.arithmetic import ordered
from dpone.manifest.python.portable.casts import cast
from dpone.manifest.python.portable.expressions import (
    UNKNOWN,
    Expr,
    FrameColumn,
    FrameScope,
    as_column,
    as_columns,
)
from dpone.manifest.python.portable.frames import Frame, Groups, Named, as_condition, column_name
from dpone.manifest.python.portable.functions import coalesce
from dpone.manifest.python.portable.joins import cross_join, join, union, union_by_name
from dpone.manifest.python.portable.rules import expect
from dpone.manifest.python.portable.values import (
    BOOLEAN,
    DOUBLE,
    STRING,
    Value,
    literal,
    mismatch,
    unsupported,
)
from dpone.manifest.reading.problems import Invalid


def _select(frame: Frame, /, *cols: object) -> Frame:
    columns: list[FrameColumn | Named] = []
    for expr in as_columns(cols):
        qualifier, _, name = expr.args[0].rpartition(".") if expr.op == "col" else ("", "", "")
        if name == "*" and (every := [f for f in frame.fields if qualifier in ("", f.qualifier)]):
            if qualifier and any(each.parted for each in every):
                message = f"To Spark, '{qualifier}.*' also has that frame's own keys of the join."
                raise unsupported(message, "Name the columns, or join on a condition.")
            columns += every
        else:
            columns.append(frame.named(expr, FrameScope(frame.fields, windows=True)))
    if not columns:
        raise unsupported("No column is selected.", "Name one.")
    return frame.computing(columns)


def _with_columns(frame: Frame, columns: object, /) -> Frame:
    if not isinstance(columns, dict) or not all(isinstance(e, Expr) for e in columns.values()):
        raise unsupported("Each name needs a column here.", "Write F.col(…) or F.lit(…).")
    scope, have = (
        FrameScope(frame.fields, windows=True),
        {each.name.lower() for each in frame.fields},
    )
    values = {column_name(name): scope.value(expr) for name, expr in columns.items()}
    replaced = {frame.field(name).name for name in values if name.lower() in have}
    kept = [(f.name, values[f.name]) if f.name in replaced else f for f in frame.fields]
    return frame.computing([*kept, *(each for each in values.items() if each[0] not in replaced)])


def _with_column(frame: Frame, /, colName: str, col: object) -> Frame:
    return _with_columns(frame, {column_name(colName): col})


def _renamed(frame: Frame, /, existing: str, new: str) -> Frame:
    old = frame.field(existing)
    # To Spark it is then another column, which neither `frame.old` nor an alias finds.
    moved = replace(old, name=column_name(new), origin=f"#{next(frame.numbers)}", qualifier="")
    return frame.computing([moved if each is old else each for each in frame.fields])


def _drop(frame: Frame, /, *cols: object) -> Frame:
    gone: list[FrameColumn] = []
    for col in cols:
        # A name drops every column that has it.
        named = [f for f in frame.fields if isinstance(col, str) and f.name.lower() == col.lower()]
        expr = as_column(col if not isinstance(col, str) else column_name(col))
        if expr.op not in ("col", "own"):
            raise unsupported("Only a column can be dropped.", "Name one.")
        gone += named or [FrameScope(frame.fields).field(expr)]
    if not (kept := [each for each in frame.fields if each not in gone]):
        raise unsupported("This drops every column.", "Keep one.")
    return frame.computing(kept)


def _alias(frame: Frame, /, alias: str) -> Frame:
    return frame.computing(
        [replace(f, qualifier=column_name(alias), parted=False) for f in frame.fields]
    )


def _filter(frame: Frame, /, condition: object) -> Frame:
    return _where(frame, FrameScope(frame.fields).value(as_condition(condition)))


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
    keys = [frame.named(each, FrameScope(frame.fields)) for each in groups.keys]
    grouped = [_as_key(each) for each in keys]
    scope = FrameScope(
        frame.fields, [each for each in grouped if isinstance(each, FrameColumn)], bool(keys)
    )
    results = [frame.named(each, scope) for each in as_columns(exprs)]
    if not (keys or any(each.aggregates for each in as_columns(exprs))):
        raise unsupported("Nothing is aggregated here.", "Use select.")
    by = ", ".join(each.sql if isinstance(each, FrameColumn) else each[1].sql for each in grouped)
    return frame.computing([*grouped, *results], f" GROUP BY {by}" if by else " ")


def _as_key(column: FrameColumn | Named) -> FrameColumn | Named:
    name, value = (column.name, column.value) if isinstance(column, FrameColumn) else column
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


def _order_by(frame: Frame, first: object, /, *others: object) -> Frame:
    FrameScope(frame.fields).order(order := as_columns((first, *others)))
    return replace(frame, order=order)


def _limit(frame: Frame, /, num: int) -> Frame:
    if not frame.order or type(num) is not int or not 0 <= num < 2**31:
        fix = "Write .orderBy(…).limit(10), with nothing between the two."
        raise unsupported("A limit needs an order, or each engine may keep other rows.", fix)
    order = FrameScope(frame.fields).order(frame.order)
    return frame.nested(f"SELECT * FROM {frame.rows} ORDER BY {order} LIMIT {num}", frame.fields)


def _subset(frame: Frame, names: object) -> Sequence[FrameColumn]:
    listed = names if isinstance(names, list | tuple) else [names]
    return frame.fields if names is None else [frame.field(name) for name in listed]


def _or_null(field: FrameColumn) -> Value:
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
    filled: dict[FrameColumn, Named] = {}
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
    "join": join,
    "crossJoin": cross_join,
    **dict.fromkeys(("groupBy", "groupby"), _group_by),
    "agg": _aggregate_all,
    **dict.fromkeys(("union", "unionAll"), union),
    "unionByName": union_by_name,
    "distinct": _distinct,
    "dropDuplicates": _drop_duplicates,
    **dict.fromkeys(("orderBy", "sort"), _order_by),
    "limit": _limit,
    "fillna": _fill,
    "dropna": _drop_nulls,
}
GROUP_METHODS: dict[str, Callable[..., Frame]] = {"agg": _aggregate, "count": _count_groups}
