"""The functions and column methods that work on one row, with those of numbers and NULLs."""

from functools import partial

from dpone.manifest.python.portable import arithmetic
from dpone.manifest.python.portable.arithmetic import comparable, compare, number, ordered
from dpone.manifest.python.portable.casts import alike, cast, named_type, narrowed, rounded
from dpone.manifest.python.portable.dates import DATE_FUNCTIONS
from dpone.manifest.python.portable.rules import (
    Column,
    Operand,
    Rule,
    expect,
    on_two,
    simple,
    within,
)
from dpone.manifest.python.portable.texts import TEXT_FUNCTIONS, TEXT_METHODS
from dpone.manifest.python.portable.values import (
    BIGINT,
    BOOLEAN,
    DOUBLE,
    Value,
    decimal,
    literal,
)


def _logical(word: str, left: Value, right: Value) -> Value:
    return Value(f"({expect(left, BOOLEAN)} {word} {expect(right, BOOLEAN)})", BOOLEAN)


def same(left: Value, right: Value) -> str:
    """True if both are NULL too. In this form, ClickHouse can use it as a join's key."""
    a, b = comparable(left, right)
    return f"({a} = {b} OR (isNull({a}) AND isNull({b})))"


def _is_null(col: Column, /) -> Value:
    return Value(f"isNull({col.sql})", BOOLEAN)


def _is_not_null(col: Column, /) -> Value:
    return Value(f"isNotNull({col.sql})", BOOLEAN)


def _between(self: Operand, lowerBound: Operand, upperBound: Operand) -> Value:
    return _logical("AND", compare(">=", self, lowerBound), compare("<=", self, upperBound))


def _is_in(self: Operand, *values: Operand) -> Value:
    if not values:
        return literal(False)
    value, *listed = (ordered(each) for each in alike([self, *values]))
    if all(each.constant is not None for each in values):
        return Value(f"({value} IN ({', '.join(listed)}))", BOOLEAN)
    return Value(f"({' OR '.join(f'{value} = {each}' for each in listed)})", BOOLEAN)


def _cast(self: Operand, dataType: str) -> Value:
    return Value((found := cast(self, named_type(dataType))).sql, found.type)


def choice(*parts: Value) -> Value:
    """Conditions and results in turn, and then the result where none holds."""
    *results, last = alike([*parts[1::2], parts[-1]])
    if last.type.is_list:
        ordered(last)
    pairs = zip(parts[:-1:2], results, strict=True)
    cases = "".join(f"{expect(when, BOOLEAN)}, {then.sql}, " for when, then in pairs)
    return Value(f"multiIf({cases}{last.sql})", last.type)


def coalesce(first: Column, /, *others: Column) -> Value:
    values = alike([first, *others])
    if not any(each.may_fail for each in values[1:]):
        return Value(f"coalesce({', '.join(each.sql for each in values)})", values[0].type)
    # ClickHouse's coalesce computes all of its arguments.
    return choice(*(part for v in values[:-1] for part in (_is_not_null(v), v)), values[-1])


def _if_null(col: Column, other: Column, /) -> Value:
    return coalesce(col, other)


def _null_if(col: Column, other: Column, /) -> Value:
    return choice(compare("=", col, other), literal(None), col)


def _extreme(name: str) -> Rule:
    def rule(first: Column, second: Column, /, *others: Column) -> Value:
        values = alike([first, second, *others])
        return Value(f"{name}({', '.join(map(ordered, values))})", values[0].type)

    return rule


def _abs(col: Column, /) -> Value:
    return arithmetic.signed("abs", col)


def _negate(self: Operand, /) -> Value:
    return arithmetic.signed("negate", self)


def _try_divide(left: Column, right: Column, /) -> Value:
    return arithmetic.divide(left, right, strict=False)


def _sqrt(col: Column, /) -> Value:
    return Value(f"sqrt({cast(number(col), DOUBLE).sql})", DOUBLE)


def _round(col: Column, /, scale: int = 0) -> Value:
    """Half away from zero. ClickHouse would round a double to the even neighbour."""
    within(scale, 0, 20)
    if (of := number(col).type).is_integer:
        return Value(col.sql, of)
    if of.is_decimal:
        to = decimal(of.digits - of.scale + 1 + min(of.scale, scale), min(of.scale, scale))
        return Value(rounded(col.sql, of, to), to)
    exact = f"round(toDecimal256OrNull(toString({col.sql}), {scale + 1}), {scale})"
    return Value(f"if(abs({col.sql}) < 1e17, toFloat64OrNull(toString({exact})), {col.sql})", of)


def _whole(name: str) -> Rule:
    def rule(col: Column, /) -> Value:
        if (of := number(col).type) == DOUBLE:
            return narrowed(f"{name}({col.sql})", BIGINT)
        if of.is_integer or not of.scale:
            return Value(col.sql, of) if of.is_decimal else Value(f"toInt64({col.sql})", BIGINT)
        to = decimal(of.digits - of.scale + 1, 0)
        return Value(rounded(f"{name}(toDecimal256({col.sql}, {of.scale}))", to, to), to)

    return rule


FUNCTIONS: dict[str, Rule] = {
    "coalesce": coalesce,
    **dict.fromkeys(("nvl", "ifnull"), _if_null),
    "nullif": _null_if,
    "isnull": _is_null,
    "isnotnull": _is_not_null,
    "greatest": _extreme("greatest"),
    "least": _extreme("least"),
    "abs": _abs,
    "round": _round,
    "floor": _whole("floor"),
    "ceil": _whole("ceil"),
    "sqrt": _sqrt,
    "try_divide": _try_divide,
    **TEXT_FUNCTIONS,
    **DATE_FUNCTIONS,
}
# The operators are here under their signs.
METHODS: dict[str, Rule] = {
    **{sign: on_two(partial(arithmetic.calculate, sign)) for sign in "+-*"},
    "/": on_two(arithmetic.divide),
    "%": on_two(arithmetic.remainder),
    "==": on_two(partial(compare, "=")),
    **{sign: on_two(partial(compare, sign)) for sign in ("!=", "<", "<=", ">", ">=")},
    "&": on_two(partial(_logical, "AND")),
    "|": on_two(partial(_logical, "OR")),
    "~": simple("(NOT {})", BOOLEAN, BOOLEAN),
    "unary -": _negate,
    "eqNullSafe": on_two(lambda a, b: Value(f"ifNull({same(a, b)}, 0)", BOOLEAN)),
    "isNull": _is_null,
    "isNotNull": _is_not_null,
    "between": _between,
    "isin": _is_in,
    "cast": _cast,
    **TEXT_METHODS,
}
