"""SQL's exactness check: converts text to a column's type, and finds the values that change.

ClickHouse's own casts round, wrap and clamp without a word, so each result is checked against
the text that it came from.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from dpone.contracts.lexer import comma_separated, tokenize
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.server import Server
from dpone.runtime.clickhouse.types import Type, holds, parse
from dpone.runtime.sources.field import Field

# Gives an expression an alias, and returns the alias.
Let = Callable[[str], str]

TEXT = "Nullable(String)"

# Text that reads as a number, but is not how one is written: +49, 007, 1e5.
CODE = r"^\+|^-?0\d|[eE]"
_NUMBER = sql.literal(r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,4})?$")
_INFINITE = sql.literal(r"(?i)^[+-]?inf(inity)?$")
_MOMENT = sql.literal(
    r"^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d)(:\d\d)?(?:\.(\d+))?)? ?(Z|[+-]\d\d(?::?\d\d)?)?$"
)
_BEYOND_9999 = sql.literal(r"^(-?infinity$|-\d+-\d\d-\d\d|\d{5,}-\d\d-\d\d)")
_JSON_STRING = sql.literal(r'"(?:[^"\\]|\\.)*"')
_JSON_SCALAR = sql.literal(r"\d[\d.]*(?:[eE][+-]?\d+)?|tru|fals")
_SKIPS = re.compile(r"(^|, )SKIP ")


@dataclass(frozen=True)
class Parsed:
    """SQL expressions. Where `exact` is false, `nearest` is the closest that fits, or NULL."""

    value: str
    exact: str
    nearest: str = "NULL"


@dataclass(frozen=True)
class Conversion:
    """SQL expressions. `value` has the target's type, and means nothing where `unfit` is true.

    `adjusted` is true where `on_out_of_range` changed the value.
    """

    value: str
    unfit: str = "0"
    adjusted: str = "0"


def convert(field: Field, raw_type: str, server: Server, let: Let) -> Conversion:
    """Converts the field's column of a raw table, which holds text or a composite value."""
    staged, to = sql.name(field.name), field.type
    if to.family == "composite":
        return _composite(field, raw_type, server, let)
    text = let(f"ifNull(toString({staged}), '')")
    parsed = _parse(field, server, text, let)
    misfit = let(f"{staged} IS NOT NULL AND NOT ifNull({parsed.exact}, 0)")
    stand_in = parsed.nearest if field.policy == "clamp" else "NULL"
    nullable = sql.literal(f"Nullable({to.base})")
    value = let(
        f"multiIf({staged} IS NULL, NULL, {misfit}, CAST({stand_in}, {nullable}),"
        f" CAST(if({misfit}, NULL, {parsed.value}), {nullable}))"
    )
    if field.required:
        unfit = f"{value} IS NULL"
    else:
        unfit = "0" if field.policy == "null" else f"{misfit} AND {value} IS NULL"
    if not to.nullable:
        # The cast also sees the rows that will be rejected, and would fail on their NULLs.
        value = f"ifNull({value}, defaultValueOfTypeName({sql.literal(to.base)}))"
    return Conversion(_cast(value, to.text), unfit, "0" if field.policy == "fail" else misfit)


def _parse(field: Field, server: Server, text: str, let: Let) -> Parsed:
    to = field.type
    if to.exact_number or to.family == "float":
        number = let(f"transform({text}, ['true', 'false'], ['1', '0'], {text})")
        parsed = (_float if to.family == "float" else _exact_number)(number, to, let)
        from_text = field.source.unchecked or field.source_type.name == "String"
        if from_text and to.exact_number and not field.declared:
            # Nobody said that this is a number, and 007 or 1e5 may be a code.
            code = f"match({text}, {sql.literal(CODE)})"
            nearest = f"if({code}, NULL, {parsed.nearest})"
            return Parsed(parsed.value, f"{parsed.exact} AND NOT {code}", nearest)
        return parsed
    if to.temporal:
        return _date_or_time(text, to, server, let)
    if to.name == "String":
        return Parsed(text, "1")
    if to.name == "FixedString":
        return Parsed(f"substring({text}, 1, {to.arguments})", f"length({text}) <= {to.arguments}")
    if to.name == "Bool":
        yes = f"lower({text}) IN ('true', 't', 'yes', '1')"
        return Parsed(yes, f"({yes} OR lower({text}) IN ('false', 'f', 'no', '0'))")
    if labels := to.labels:
        known = f"{text} IN ({', '.join(labels)})"
        return Parsed(f"if({known}, {text}, {labels[0]})", known)
    value = let(f"accurateCastOrNull({text}, {sql.literal(to.base)})")
    return Parsed(value, f"lower(toString({value})) = lower({text})")


def _exact_number(text: str, to: Type, let: Let) -> Parsed:
    wide = 38 if to.limits[1].adjusted() + to.scale < 37 else 76
    wide_type = f"Decimal({wide}, {to.scale})"
    most = "9" * (wide - to.scale) or "0"
    least, greatest = (
        f"CAST('{limit:f}', '{wide_type}')"
        if limit.adjusted() + to.scale < wide
        else f"CAST('{'-' * (limit < 0)}{most}', '{wide_type}')"
        for limit in to.limits
    )
    value = let(f"accurateCastOrNull({text}, '{wide_type}')")
    number = let(f"match({text}, {_NUMBER})")
    rounded = value
    if to.scale < wide:
        finer = f"accurateCastOrNull({text}, 'Decimal({wide}, {to.scale + 1})')"
        rounded = f"ifNull(CAST(round({finer}, {to.scale}), 'Nullable({wide_type})'), {value})"
    beyond = f"if(startsWith({text}, '-'), {least}, {greatest})"
    # Always in range, since the cast that follows also sees the rows that will be rejected.
    nearest = let(f"least(greatest(ifNull({rounded}, {beyond}), {least}), {greatest})")
    return Parsed(
        nearest,
        f"{value} = {nearest} AND {_same_number(value, text, number)}",
        f"if({number} OR match({text}, {_INFINITE}), {nearest}, NULL)",
    )


def _float(text: str, to: Type, let: Let) -> Parsed:
    value = let(f"to{to.name}OrNull({text})")
    special = f"match({text}, {_INFINITE}) OR lower({text}) = 'nan'"
    same = _same_number(value, text, f"match({text}, {_NUMBER})")
    return Parsed(value, f"({special} OR {same})", f"if(isFinite({value}), {value}, NULL)")


def _same_number(value: str, text: str, is_number: str) -> str:
    shown = f"toString({value})"
    return f"({shown} = {text} OR {is_number} AND {_digits(shown)} = {_digits(text)})"


def _digits(number: str) -> str:
    return f"replaceRegexpAll({number}, '^[+-]?[0.]*|[0.]*([eE].*)?$|[.]', '')"


def _date_or_time(text: str, to: Type, server: Server, let: Let) -> Parsed:
    """Compares ISO text in UTC, which sorts as time does, even outside the server's range."""
    parts = let(f"extractGroups({text}, {_MOMENT})")
    written = let(
        f"concat({parts}[1], ' ', if({parts}[2] = '', '00:00', {parts}[2]),"
        f" if({parts}[3] = '', ':00', {parts}[3]))"
    )
    fraction = let(f"replaceRegexpOne({parts}[4], '0+$', '')")
    offset = let(f"replaceOne({parts}[5], ':', '')")
    zone = sql.literal(server.zone(to))
    # With a scale of 0, older servers give a DateTime, which ends in 2106.
    local = let(f"toDateTime64OrNull({written}, 1, {zone})")
    plain = let(f"toDateTime64OrNull({written}, 1, 'UTC')")
    minutes = (
        f"toInt32OrZero(substring({offset}, 1, 3)) * 60 + if(startsWith({offset}, '-'), -1, 1)"
        f" * toInt32OrZero(substring({offset}, 4))"
    )
    first, last = (f"'{limit.isoformat(' ')}'" for limit in server.span(to))
    # ClickHouse reads 30 February as 2 March, and a skipped hour as the one beside it.
    shown = f"if({offset} = '', toString({local}), toString({plain}))"
    real = let(f"ifNull(left({shown}, 19) = {written}, 0)")
    utc = let(
        f"left(multiIf(NOT {real}, {written}, {offset} = '', toString({local}, 'UTC'),"
        f" toString(subtractMinutes({plain}, {minutes}), 'UTC')), 19)"
    )
    inside = f"{utc} BETWEEN {first} AND {last}"
    # An offset can push a time past the server's range, where its text is clamped.
    moved = f"toDateTime64OrNull({utc}, 1, 'UTC') = subtractMinutes({plain}, {minutes})"
    whole = f" AND endsWith({utc}, '00:00:00')" if to.family == "date" else ""

    def read(moment: str) -> str:
        if to.family == "date":
            return f"to{to.name}OrNull(substring({moment}, 1, 10))"
        if to.name == "DateTime":
            return f"toDateTimeOrNull(substring({moment}, 1, 19), 'UTC')"
        if to.scale == 0:
            return f"toDateTime64OrNull(substring({moment}, 1, 19), 1, 'UTC')"
        return f"toDateTime64OrNull({moment}, {to.scale}, 'UTC')"

    full = let(f"concat({utc}, '.', {fraction}, '0')")
    return Parsed(
        read(full),
        f"{real} AND {inside} AND ({offset} = '' OR {moved})"
        f" AND length({fraction}) <= {to.scale}{whole}",
        read(
            f"multiIf(empty({parts}) AND NOT match({text}, {_BEYOND_9999}), NULL,"
            f" if(empty({parts}), startsWith({text}, '-'), {utc} < {first}), {first},"
            f" empty({parts}) OR {utc} > {last}, concat({last}, '.999999999'),"
            f" {real}, {full}, NULL)"
        ),
    )


def _composite(field: Field, raw_type: str, server: Server, let: Let) -> Conversion:
    """Text is parsed as the source's type, if it has one, and then cast to the target's."""
    staged, to = sql.name(field.name), field.type
    first = field.source_type if field.typed_composite else to
    value, faults = staged, [] if to.nullable else [f"{staged} IS NULL"]
    comparable = to.name in ("Array", "Map", "Tuple")
    if raw_type == TEXT:
        text = f"ifNull({staged}, toString(defaultValueOfTypeName({sql.literal(first.base)})))"
        # Text casts to a Map only inside another type.
        in_tuple = _cast(f"concat('(', {text}, ')')", f"Tuple({first.text})")
        value = let(f"{in_tuple}.1" if first.name == "Map" else _cast(text, first.text))
        respelt = first.name in ("JSON", "Dynamic", "Variant", "AggregateFunction")
        if comparable or (field.typed_composite and not respelt):
            faults.append(_differ(value, text, let))
        elif first.name == "JSON":
            faults += _json_faults(field, first, value, text, server, let)
    elif raw_type != first.text:  # Arrays of text.
        value = let(_cast(staged, first.text))
        faults.append(_differ(_cast(value, raw_type), staged, let))
    result = _cast(value, to.text)
    if comparable and (field.source.wall_clock or not holds(to, first)):
        faults.append(_differ(result, value, let))
    elif to.name == "JSON" and to != first:
        faults += _json_faults(field, to, let(result), f"toString({value})", server, let)
    return Conversion(result, " OR ".join(faults) or "0")


def _json_faults(
    field: Field, of: Type, value: str, text: str, server: Server, let: Let
) -> list[str]:
    """A typed path is checked as a column is. One that is absent is NULL, or an empty composite."""
    faults = [] if _SKIPS.search(of.arguments) else [_loses_a_number(value, text, let)]
    if not (paths := _typed_paths(of)):
        return faults
    texts = ", ".join(f"{sql.name(path)} {TEXT}" for path in paths)
    as_text = let(_cast(text, f"JSON({texts})"))
    for path, to in paths.items():
        given, held = (
            let(f"getSubcolumn({json}, {sql.literal(path)})") for json in (as_text, value)
        )
        written = let(f"ifNull({given}, '')")
        if to.family == "composite":
            both = (f"replaceAll({each}, '\"', '')" for each in (written, f"toJSONString({held})"))
            same = f"NOT ({_differ(next(both), next(both), let)})"
        else:
            parsed = _parse(replace(field, type=to, declared=True), server, written, let)
            expected = _cast(parsed.value, f"Nullable({to.base})")
            same = f"{parsed.exact} AND toString({expected}) = toString({held})"
        may_lack = to.nullable or to.family == "composite"
        faults.append(f"if({given} IS NULL, {int(not may_lack)}, NOT ifNull({same}, 0))")
    return faults


def _typed_paths(of: Type) -> dict[str, Type]:
    """From a JSON type as the server spells it, which also lists settings and skipped paths."""
    listed = comma_separated(tokenize(of.arguments, "clickhouse"))
    return {
        path.value: parse(of.arguments[rest[0].start : rest[-1].end])
        for path, *rest in listed
        if path.text != "SKIP" and rest[0].word != "="
    }


def _loses_a_number(value: str, text: str, let: Let) -> str:
    """Whether JSON lacks a number or a Boolean of its text. It keeps fractions as Float64."""

    def scalars(json: str) -> str:
        found = f"extractAll({json}, {_JSON_SCALAR})"
        return f"arrayDistinct(arrayMap(__dpone__x -> {_digits('__dpone__x')}, {found}))"

    given = let(scalars(f"replaceRegexpAll({text}, {_JSON_STRING}, '')"))
    return f"length(arrayIntersect({given}, {scalars(f'toString({value})')})) < length({given})"


def _differ(one: str, other: str, let: Let) -> str:
    """Whether two values print differently, but for spaces and a fraction's trailing zeros."""
    texts = [let(f"toString({value})") for value in (one, other)]
    ignored = sql.literal(r"(\.\d*[1-9])0*\b|\.0+\b|\s")
    # Equal texts, the usual case, are spared the regular expression.
    return " != ".join(
        f"replaceRegexpAll(if({' = '.join(texts)}, '', {text}), {ignored}, '\\\\1')"
        for text in texts
    )


def _cast(value: str, type: str) -> str:
    return f"CAST({value}, {sql.literal(type)})"
