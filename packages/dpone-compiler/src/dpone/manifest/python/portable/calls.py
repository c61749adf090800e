"""Builds the expression for a call of PySpark's `functions`, of a column's method, or of Window."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from decimal import Decimal
from typing import Any

from dpone.manifest.python.portable.aggregates import AGGREGATES, POSITIONAL
from dpone.manifest.python.portable.expressions import (
    ORDERS,
    UNBOUNDED,
    Expr,
    Window,
    as_column,
    as_columns,
)
from dpone.manifest.python.portable.functions import FUNCTIONS, METHODS
from dpone.manifest.python.portable.rules import Column, Count, Operand
from dpone.manifest.python.portable.values import literal, unsupported
from dpone.manifest.reading.marked import Mark
from dpone.manifest.reading.problems import Invalid, closest

Keywords = Mapping[str, Any]

WINDOW_EDGES = {"unboundedPreceding": -UNBOUNDED, "unboundedFollowing": UNBOUNDED, "currentRow": 0}
FUNCTION_NAMES = ("col", "lit", "when", *ORDERS, *FUNCTIONS, *AGGREGATES, *POSITIONAL)
METHOD_NAMES = ("alias", "when", "otherwise", "over", *ORDERS, *METHODS)


def outside(what: str, name: str, known: Sequence[str] | Mapping[str, object]) -> Invalid:
    near = closest(name, known)
    fix = f"Did you mean '{near}'? Or use" if near else "Use"
    message = f"The portable subset has no {what} '{name}'."
    return unsupported(message, f"{fix} a sql, polars or pyspark implementation.")


def bound(
    name: str, rule: Callable[..., object], args: Sequence[object], keywords: Keywords
) -> inspect.BoundArguments:
    try:
        return inspect.signature(rule).bind(*args, **keywords)
    except TypeError as error:
        fix = "Give its usual arguments, in their order."
        raise unsupported(f"In the portable subset, {name}: {error}.", fix) from None


def function(name: str, args: Sequence[Any], keywords: Keywords, mark: Mark) -> Expr:
    match name, args:
        case "col", [str()] if not keywords:
            return as_column(args[0], mark)
        case "lit", [value] if not keywords:
            return operand(value, mark)
        case "when", [Expr() as condition, value] if not keywords:
            return Expr("when", (condition, operand(value, mark)), mark)
        case _, [column] if name in ORDERS and not keywords:
            return Expr(name, (as_column(column, mark),), mark)
        case "count", ["*" | Expr("col", ("*",))]:
            args = [operand(1, mark)]
    if rule := FUNCTIONS.get(name):
        return Expr(name, _arguments(name, rule, args, keywords, mark), mark)
    if rule := AGGREGATES.get(name) or POSITIONAL.get(name):
        return Expr(name, _arguments(name, rule, [None, *args], keywords, mark)[1:], mark)
    raise _misused("function", name, FUNCTION_NAMES)


def method(name: str, args: Sequence[Any], keywords: Keywords, mark: Mark) -> Expr:
    """`args` start with the column, or for an operator are its two sides."""
    match name, args:
        case "alias", [_, str()] if not keywords:
            return Expr(name, tuple(args), mark)
        case "over", [_, Window()] if not keywords:
            return Expr(name, tuple(args), mark)
        case "when", [Expr("when", cases), Expr() as condition, value] if len(cases) % 2 == 0:
            return Expr("when", (*cases, condition, operand(value, mark)), mark)
        case "otherwise", [Expr("when", cases), value] if len(cases) % 2 == 0:
            return Expr("when", (*cases, operand(value, mark)), mark)
        case _, [_] if name in ORDERS and not keywords:
            return Expr(name, tuple(args), mark)
        case "isin", [column, list(values)]:
            args = [column, *values]
    if name not in METHODS:
        raise _misused("column method", name, METHOD_NAMES)
    return Expr(name, _arguments(name, METHODS[name], args, keywords, mark), mark)


def window(before: Window, name: str, args: Sequence[Any], keywords: Keywords) -> Window:
    match name, args:
        case "partitionBy", _ if not keywords:
            return replace(before, partition=as_columns(args))
        case "orderBy", _ if not keywords:
            return replace(before, order=as_columns(args))
        case "rowsBetween", [int(start), int(end)] if -UNBOUNDED < end >= start < UNBOUNDED:
            if before.order or (start, end) == (-UNBOUNDED, UNBOUNDED):
                return replace(before, rows=(start, end))
            raise unsupported("These rows depend on an order.", "Put .orderBy(…) before this.")
    raise _misused("window method", name, ("partitionBy", "orderBy", "rowsBetween"))


def operand(given: object, mark: Mark) -> Expr:
    if isinstance(given, Expr):
        return given
    if not isinstance(given, int | float | str | Decimal | date | None):
        raise unsupported("A column or a value is needed here.", "Give one.")
    literal(given)
    return Expr("lit", (given,), mark)


def _misused(what: str, name: str, known: Sequence[str]) -> Invalid:
    if name not in known:
        return outside(what, name, known)
    return unsupported(f"{name} cannot be used like this.", "Give its usual arguments, unnamed.")


def _arguments(
    name: str, rule: Callable[..., object], args: Sequence[object], keywords: Keywords, mark: Mark
) -> tuple[object, ...]:
    """In the rule's order, each as its annotation asks."""

    def taken(parameter: inspect.Parameter, given: object) -> object:
        wanted = parameter.annotation
        if wanted == Operand or (wanted == Count and type(given) is int):
            return given if given is parameter.default else operand(given, mark)
        if wanted in (Column, Count):
            return as_column(given, mark)
        if wanted in (int, str) and type(given) is not wanted:
            kind = "an integer" if wanted is int else "text"
            raise unsupported(
                f"{name} needs {kind} as its {parameter.name}.", "Write it as a value."
            )
        return given

    call = bound(name, rule, args, keywords)
    call.apply_defaults()
    return tuple(
        taken(parameter, each)
        for parameter, given in zip(
            call.signature.parameters.values(), call.arguments.values(), strict=True
        )
        for each in (given if parameter.kind is parameter.VAR_POSITIONAL else [given])
    )
