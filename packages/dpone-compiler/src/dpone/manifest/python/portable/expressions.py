"""What PySpark calls a Column: an expression that gets its meaning from the frame it is used on."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from dpone.contracts.lexer import quoted
from dpone.manifest.python.portable.aggregates import AGGREGATES, POSITIONAL, RowSet
from dpone.manifest.python.portable.arithmetic import ordered
from dpone.manifest.python.portable.functions import FUNCTIONS, METHODS, choice
from dpone.manifest.python.portable.values import Type, Value, literal, unsupported
from dpone.manifest.reading.marked import Mark
from dpone.manifest.reading.problems import Invalid, choose

UNKNOWN = "DPONE_COLUMN_UNKNOWN"
UNBOUNDED = 2**63 - 1
ORDERS = {
    "asc": "ASC NULLS FIRST",
    "asc_nulls_first": "ASC NULLS FIRST",
    "asc_nulls_last": "ASC NULLS LAST",
    "desc": "DESC NULLS LAST",
    "desc_nulls_first": "DESC NULLS FIRST",
    "desc_nulls_last": "DESC NULLS LAST",
}
_MAX_SQL = 200_000


class Mistake(Exception):
    """A mistake, with the place of the call or the operator that has it."""

    def __init__(self, error: Invalid, mark: Mark) -> None:
        self.error, self.mark = error, mark


@contextmanager
def placing(mark: Mark | None) -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        if mark is None:
            raise
        raise Mistake(error, mark) from None


@dataclass(frozen=True, eq=False)
class Expr:
    """`op` names a function or a method, or is one of these, with these `args`:

    col: a name. own: a `FrameColumn` of an earlier frame. id: one of this frame. lit: a constant.
    alias: an expression and a name. when: conditions and results in turn. over: an expression and
    a `Window`. One of the `ORDERS`: an expression.
    """

    op: str
    args: tuple[Any, ...]
    mark: Mark | None = None

    @property
    def aggregates(self) -> bool:
        parts = (each for each in self.args if isinstance(each, Expr))
        return self.op in AGGREGATES or any(each.aggregates for each in parts)


@dataclass(frozen=True)
class Window:
    partition: tuple[Expr, ...] = ()
    order: tuple[Expr, ...] = ()
    rows: tuple[int, int] | None = None


@dataclass(frozen=True)
class FrameColumn:
    """A frame's column. `id` is its name in SQL, which nothing else has, so no alias hides it.

    `origin` is the `id` that it was made with, by which `frame.name` finds it, and `qualifier`
    is its frame's alias. It is `parted` if a join on names has hidden a key of that frame.
    """

    name: str
    type: Type
    id: str
    origin: str
    qualifier: str = ""
    parted: bool = False

    @property
    def sql(self) -> str:
        return quoted(self.id)

    @property
    def value(self) -> Value:
        return Value(self.sql, self.type)


@dataclass(frozen=True)
class FrameScope:
    """Aggregates need `keys`, the only columns that may then be used outside one."""

    fields: Sequence[FrameColumn]
    keys: Sequence[FrameColumn] | None = None
    grouped: bool = False
    windows: bool = False

    def field(self, expr: Expr) -> FrameColumn:
        """The column that a `col` or an `own` stands for."""
        [wanted] = expr.args
        if isinstance(wanted, FrameColumn):
            name = wanted.name
            found = [each for each in self.fields if each.origin == (wanted.origin or None)]
        else:
            # Spark ignores case, so two names that differ only in that are ambiguous.
            qualifier, _, name = wanted.rpartition(".")
            near = [f for f in self.fields if f.name.lower() == name.lower()]
            found = [f for f in near if qualifier in ("", f.qualifier)]
        with placing(expr.mark):
            if len(found) > 1:
                fix = 'Give each frame an .alias("a"), and write F.col("a.name"); or rename one.'
                raise Invalid(f"Several columns could be '{name}'.", fix, UNKNOWN)
            if (
                not found
                and isinstance(wanted, FrameColumn)
                and name in (f.name for f in self.fields)
            ):
                message = f"This is the '{name}' of another frame, or of both sides of a join."
                raise Invalid(message, f'Write F.col("{name}").', UNKNOWN)
            if not found or found[0].name != name:
                fix = choose(name, {each.name for each in self.fields} - {name})
                shown = name if isinstance(wanted, FrameColumn) else wanted
                raise Invalid(f"There is no column '{shown}' here.", fix, UNKNOWN)
        return found[0]

    def value(self, expr: Expr) -> Value:
        with placing(expr.mark):
            value = self._value(expr)
            if len(value.sql) > _MAX_SQL:
                fix = "Compute a part of it first, with withColumn."
                raise unsupported("This expression is too large.", fix)
            return value

    def order(self, exprs: Sequence[Expr]) -> str:
        keys = (each if each.op in ORDERS else Expr("asc", (each,)) for each in exprs)
        return ", ".join(f"{self.key(key.args[0])} {ORDERS[key.op]}" for key in keys)

    def key(self, expr: Expr) -> str:
        with placing(expr.mark):
            return ordered(self.value(expr))

    def _value(self, expr: Expr) -> Value:
        op, args = expr.op, expr.args
        if op in ("col", "own"):
            field = self.field(expr)
            if self.keys is not None and field not in self.keys:
                message = f"'{field.name}' is neither a key of the group nor in an aggregate."
                raise unsupported(message, "Add it to groupBy, or put it in one such as F.max.")
            return field.value
        if op == "id":
            return Value(args[0].sql, args[0].type)
        if op == "lit":
            return literal(args[0])
        if op == "alias":
            return replace(self.value(args[0]), constant=None)
        if op == "when":
            values = [self.value(each) for each in args]
            return choice(*values, *[literal(None)] * (1 - len(values) % 2))
        if op == "over":
            return self._over(*args)
        if op in AGGREGATES and self.keys is not None:
            return AGGREGATES[op](
                RowSet(grouped=self.grouped), *FrameScope(self.fields).values(args)
            )
        if op in AGGREGATES or op in POSITIONAL:
            fix = "Put it in .agg(…), or add" if op in AGGREGATES else "Add"
            raise unsupported(f"{op} needs several rows here.", f"{fix} .over(window).")
        if op in ORDERS:
            raise unsupported(f"{op} is only for orderBy.", "Remove it.")
        return (FUNCTIONS.get(op) or METHODS[op])(*self.values(args))

    def values(self, args: Sequence[object]) -> list[object]:
        return [self.value(each) if isinstance(each, Expr) else each for each in args]

    def _over(self, call: Expr, window: Window) -> Value:
        if not self.windows:
            fix = "Give it a column of its own with withColumn, and use that."
            raise unsupported("A window cannot be used here.", fix)
        if call.op not in (*AGGREGATES, *POSITIONAL):
            raise unsupported(f"{call.op} takes no window.", "Put .over(…) after the aggregate.")
        inner, clauses, rows = FrameScope(self.fields), [], window.rows
        if call.op in POSITIONAL:
            if rows or not window.order:
                message = f"{call.op} needs a window with an order and no rowsBetween."
                raise unsupported(message, "Write Window.partitionBy(…).orderBy(…).")
            rows = (-UNBOUNDED, UNBOUNDED) if call.op in ("lag", "lead") else None
        if window.partition:
            clauses.append(f"PARTITION BY {', '.join(map(inner.key, window.partition))}")
        if window.order:
            clauses.append(f"ORDER BY {inner.order(window.order)}")
        if rows:
            clauses.append(f"ROWS BETWEEN {_edge(rows[0])} AND {_edge(rows[1])}")
        rule = AGGREGATES.get(call.op) or POSITIONAL[call.op]
        with placing(call.mark):
            return rule(RowSet(f" OVER ({' '.join(clauses)})"), *inner.values(call.args))


def _edge(offset: int) -> str:
    count = "UNBOUNDED" if abs(offset) >= UNBOUNDED else abs(offset)
    return f"{count} {'PRECEDING' if offset < 0 else 'FOLLOWING'}" if offset else "CURRENT ROW"


def as_column(given: object, mark: Mark | None = None) -> Expr:
    """Where PySpark takes a column or its name."""
    if isinstance(given, str):
        return Expr("col", (given,), mark)
    if not isinstance(given, Expr):
        raise unsupported("A column or its name is needed here.", "For a value, write F.lit(…).")
    return given


def as_columns(given: Sequence[object]) -> tuple[Expr, ...]:
    """Where PySpark takes several, or one list of them."""
    listed = given[0] if len(given) == 1 and isinstance(given[0], list) else given
    return tuple(map(as_column, listed))
