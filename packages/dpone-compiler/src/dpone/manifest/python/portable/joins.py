"""The methods of a DataFrame that combine it with another: unions and joins."""

from dataclasses import replace

from dpone.manifest.python.portable.casts import alike
from dpone.manifest.python.portable.expressions import (
    Expr,
    FrameColumn,
    FrameScope,
    as_column,
    placing,
)
from dpone.manifest.python.portable.frames import Frame, Named, as_condition, column_name
from dpone.manifest.python.portable.functions import coalesce, same
from dpone.manifest.python.portable.rules import expect
from dpone.manifest.python.portable.values import (
    BOOLEAN,
    Value,
    literal,
    mismatch,
    unsupported,
)
from dpone.manifest.reading.problems import choose

_JOINS = {
    **dict.fromkeys(("inner", "cross"), "ALL INNER"),
    **dict.fromkeys(("left", "leftouter"), "ALL LEFT"),
    **dict.fromkeys(("right", "rightouter"), "ALL RIGHT"),
    **dict.fromkeys(("full", "fullouter", "outer"), "ALL FULL"),
    **dict.fromkeys(("semi", "leftsemi"), "LEFT SEMI"),
    **dict.fromkeys(("anti", "leftanti"), "LEFT ANTI"),
}


def union(frame: Frame, /, other: Frame) -> Frame:
    if len(frame.fields) != len(_frame(other).fields):
        message = f"One side has {len(frame.fields)} columns, and the other {len(other.fields)}."
        raise mismatch(message, "Select the same columns from both.")
    pairs = [alike([a.value, b.value]) for a, b in zip(frame.fields, other.fields, strict=True)]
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


def union_by_name(frame: Frame, /, other: Frame, allowMissingColumns: bool = False) -> Frame:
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

    return union(arranged(frame), arranged(other))


def _frame(other: object) -> Frame:
    if not isinstance(other, Frame):
        raise unsupported("Another frame is needed here.", "Give an input, or a frame made of one.")
    return other


def join(frame: Frame, /, other: Frame, on: object = None, how: object = "inner") -> Frame:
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
    keys: list[tuple[FrameColumn, FrameColumn]] = []
    if all(isinstance(each, str) for each in listed):
        keys = [
            (frame.field(column_name(n)), FrameScope(right).field(as_column(n))) for n in listed
        ]
        exprs = [Expr("==", (Expr("id", (a,)), Expr("id", (b,)))) for a, b in keys]
    else:
        exprs = [part for each in listed for part in _conjuncts(as_condition(each))]
    conditions = [_joining(each, FrameScope(left + right)) for each in exprs]
    one = f"{frame.fenced(*conditions)} AS l"
    two = f"(SELECT {', '.join(renamed)} FROM {other.fenced(*conditions)}) AS r"
    matched = " AND ".join(each.sql for each in conditions)
    rows = f"{one} {kind} JOIN {two} ON {matched}" if conditions else f"{one} CROSS JOIN {two}"
    fields = left if kind.startswith("LEFT") else left + right
    ids = ", ".join(dict.fromkeys(each.sql for each in fields))
    deepest = max(frame, other, key=lambda each: each.depth)
    joined = deepest.nested(f"SELECT {ids} FROM {rows}", fields, thinned=True)
    first: list[FrameColumn | Named] = [
        (a.name, coalesce(a.value, b.value))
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


def _joining(expr: Expr, scope: FrameScope) -> Value:
    with placing(expr.mark):
        if expr.op == "eqNullSafe":
            return Value(same(*map(scope.value, expr.args)), BOOLEAN)
        return Value(expect(scope.value(expr), BOOLEAN), BOOLEAN)


def cross_join(frame: Frame, /, other: Frame) -> Frame:
    return join(frame, other)
