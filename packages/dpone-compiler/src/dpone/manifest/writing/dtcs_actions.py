"""A portable function's operations as DTCS's semantic actions: all of them, or none.

An action changes an input in place, and the standard's validator knows only some of its actions.
"""

from collections.abc import Mapping
from typing import Any

from dpone.manifest.python.portable.expressions import Expr, FrameScope, as_columns
from dpone.manifest.python.portable.frames import Frame, Groups
from dpone.manifest.sql.types import is_nullable
from dpone.manifest.steps.contract import Contract
from dpone.manifest.writing.dtcs_expressions import Expressions, Inexpressible

_AGGREGATES = {name: name for name in ("count", "count_distinct", "sum", "min", "max")}
_AGGREGATES |= {"countDistinct": "count_distinct", "avg": "average", "mean": "average"}
_JOINS = {"inner": "inner", "left": "left", "leftouter": "left"}
_JOINS |= {"semi": "semi", "leftsemi": "semi", "anti": "anti", "leftanti": "anti"}
_COUNT = {"as": "count", "op": "count_all"}

# An action's name and parameters, and the columns that may be NULL after it.
Action = tuple[str, dict[str, Any], set[str]]


def actions_of(
    frame: Frame, inputs: Mapping[str, Contract], outputs: int, ids: Mapping[str, str]
) -> tuple[list[dict[str, Any]], str]:
    """The actions, and the input that they turn into the output. `ids` name the ports."""
    if outputs > 1:
        raise Inexpressible("the actions of several outputs")
    actions = _Actions(inputs, ids)
    main = actions.leading_to(frame)
    return actions.listed, main


class _Actions:
    def __init__(self, inputs: Mapping[str, Contract], ids: Mapping[str, str]) -> None:
        self._inputs, self._ids = inputs, ids
        self.listed: list[dict[str, Any]] = []
        self._nullable: dict[str, set[str]] = {}  # Of each input so far, as its actions leave it.

    def leading_to(self, frame: Frame) -> str:
        method, given, *args = frame.made_by
        if method == "input":
            if (target := self._ids[given]) in self._nullable:
                raise Inexpressible(f"a second use of {given}")
            columns = self._inputs[given].columns
            self._nullable[target] = {each.name for each in columns if is_nullable(each.type)}
            return target
        before = given.frame if isinstance(given, Groups) else given
        target, names = self.leading_to(before), [each.name for each in frame.fields]
        if len({*names}) < len(names):
            raise Inexpressible("two columns of one name")
        if method not in ("alias", "orderBy", "sort"):
            over = Expressions(FrameScope(before.fields, windows=True), self._nullable[target])
            keys = getattr(given, "keys", ())
            name, parameters, self._nullable[target] = self._action(method, over, names, args, keys)
            id, action = f"{name}_{len(self.listed) + 1}", f"dtcs:{name}"
            self.listed.append(
                {"id": id, "action": action, "target": target, "parameters": parameters}
            )
        return target

    def _action(
        self, method: str, over: Expressions, names: list[str], args: list[Any], keys: Any
    ) -> Action:
        nullable = {*over.nullable} & {*names}
        match method, args:
            case "filter" | "where", [condition]:
                return "filter", {"predicate": over.holds(condition)}, nullable
            case "select" | "drop", [columns]:
                computed = (each for each in as_columns(columns) if each.op not in ("col", "own"))
                return _projection(names, {_name(each): each for each in computed}, over)
            case "withColumn", [name, column]:
                return _projection(names, {name: column}, over)
            case "withColumns", [columns]:
                return _projection(names, columns, over)
            case "withColumnRenamed", [old, new]:
                return _projection(names, {new: Expr("col", (old,))}, over)
            case "distinct" | "dropDuplicates", _:
                return "aggregate", {"groupBy": names, "aggregates": []}, nullable
            case "agg" | "count", _ if not keys:
                raise Inexpressible("an aggregate with no groups, which gives a row for no rows")
            case "agg" | "count", _ if all(each.op in ("col", "own") for each in keys):
                results = dict(_aggregate(e, over) for e in ((args[0], *args[1]) if args else ()))
                counted = [{"as": name, **call} for name, (call, _) in results.items()]
                grouped = {"groupBy": names[: len(keys)], "aggregates": counted or [_COUNT]}
                nullable &= {*names[: len(keys)]}
                return "aggregate", grouped, nullable | {n for n, r in results.items() if r[1]}
            case "union" | "unionAll" | "unionByName", [other, *_]:
                ours, theirs = ([each.name for each in of.fields] for of in (over.scope, other))
                if ours == theirs or (method == "unionByName" and {*ours} == {*theirs}):
                    _require_same_types(over.scope, other, names)
                    id = self.leading_to(other)
                    return "union", {"other": id, "mode": "byName"}, nullable | self._nullable[id]
            case "join", [other, str(key) | [str(key)], how]:
                if kind := _JOINS.get(how.lower().replace("_", "")):
                    _require_same_types(over.scope, other, [key])
                    id = self.leading_to(other)
                    added = {*names} - {each.name for each in over.scope.fields}
                    nullable |= added if kind == "left" else added & self._nullable[id]
                    return "join", {"right": id, "leftKey": key, "type": kind}, nullable
        raise Inexpressible(f"this {method}")


def _projection(names: list[str], computed: dict[str, Expr], over: Expressions) -> Action:
    terms = {name: over.value(expr) for name, expr in computed.items()}
    fields = [{"expr": terms[name].text, "as": name} if name in terms else name for name in names]
    nullable = {n for n in names if (terms[n].nulls if n in terms else n in over.nullable)}
    return "project", {"fields": fields}, nullable


def _name(expr: Expr) -> str:
    if expr.op != "alias":
        raise Inexpressible(expr.op)
    return str(expr.args[1])


def _aggregate(expr: Expr, over: Expressions) -> tuple[str, tuple[dict[str, str], bool]]:
    """Its name, its call, and whether it may give NULL."""
    name, call = _name(expr), expr.args[0]
    if not (op := _AGGREGATES.get(call.op)):
        raise Inexpressible(f"{call.op} of an aggregate")
    [column] = call.args
    if op == "count" and column.op == "lit":
        return name, ({"op": "count_all"}, False)
    term, of = over.value(column), over.scope.value(column).type
    # DTCS counts NULL as a distinct value, and takes 0 for a sum of NULLs.
    if term.nulls and op in ("count_distinct", "sum"):
        raise Inexpressible(f"{call.op} of {term.text}, which may be NULL")
    # It finds the least only of numbers, and does not round an average to a decimal's places.
    if (op in ("min", "max") and not of.is_number) or (op == "average" and of.is_decimal):
        raise Inexpressible(f"{call.op} of {of}")
    key = "field" if column.op in ("col", "own") else "expr"
    return name, ({"op": op, key: term.text}, bool(term.nulls) and op != "count")


def _require_same_types(ours: FrameScope, other: Frame, names: list[str]) -> None:
    for name in names:
        one, two = ours.field(Expr("col", (name,))).type, other.field(name).type
        if one.kind != two.kind and not (one.is_number and two.is_number):
            raise Inexpressible(f"{name} as both {one} and {two}")
