"""ClickHouse SQL that joins steps together, and holds the rows between them to a Data model."""

import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

from dpone.contracts.lexer import quoted
from dpone.contracts.plan import DataColumn

# What starts the text of an error that the SQL raises on purpose.
MISMATCH, UNDEFINED = "dpone model: ", "dpone step: "
# ClickHouse moves no condition past a LIMIT, so it computes what is inside for each of its rows.
FENCE = f"LIMIT {2**63 - 1}"


def with_inputs(sql: str, inputs: Mapping[str, str]) -> str:
    """A step's SQL, with the query that each of its ports stands for."""
    named = ",\n".join(f"{quoted(port)} AS ({query})" for port, query in inputs.items())
    return f"WITH {named}\n{sql}"


def held_to(model: Sequence[DataColumn], sql: str, where: str, *, rules: bool = True) -> str:
    """A query's rows in the model's types. It fails rather than change a value or break a rule.

    Without `rules`, the bounds and the allowed values are known to hold already.
    """
    values, checks, fenced = [], [], False
    for column in model:
        given = f"__dpone__given.{quoted(column.name)}"
        values.append(f"{_cast(given, column.type)} AS {quoted(column.name)}")
        broken = list(_rules(column, _cast(given, _nullable(column.type)))) if rules else []
        fenced |= bool(broken)
        for condition, fault in (*_losses(column, given), *broken):
            message = quoted(f"{MISMATCH}In {where}, the column {column.name} {fault}.", "'")
            checks.append(f"throwIf(ifNull({condition}, 0), {message})")
    passed = f" WHERE {' + '.join(checks)} = 0" if checks else ""
    rows = f"SELECT {', '.join(values)} FROM ({sql}) AS __dpone__given{passed}"
    return f"{rows} {FENCE}" if fenced else rows


def number(bound: str, column: DataColumn) -> str:
    """A number's SQL. A bare 0.1 is a Float64, which equals neither a decimal nor a Float32."""
    plain = f"{Decimal(bound):f}"
    if floating := re.search(r"B?Float\d+", column.type):
        return f"to{floating[0]}('{plain}')"
    return f"toDecimal256('{plain}', {len(plain.partition('.')[2])})"


def base_type(type: str) -> str:
    """Without Nullable and LowCardinality."""
    while wrapped := re.fullmatch(r"(?:LowCardinality|Nullable)\((.*)\)", type):
        type = wrapped[1]
    return type


def _nullable(type: str) -> str:
    return type if re.match("Array|Map|Tuple|JSON", type) else f"Nullable({base_type(type)})"


def _cast(value: str, type: str) -> str:
    # Unlike CAST, these keep a LowCardinality column's dictionary, which groups much faster.
    if type == "String":
        return f"assumeNotNull(toString({value}))"
    if type == "Nullable(String)":
        return f"toNullable(toString({value}))"
    return "CAST({}, {})".format(value, quoted(type, "'"))


def _losses(column: DataColumn, given: str) -> Iterator[tuple[str, str]]:
    """The conditions under which a cast would change a value. Most are constant, and so free."""
    base = base_type(column.type)
    if not re.match(r"(LowCardinality\()?Nullable", column.type):
        yield f"isNull({given})", "is NULL in some rows"
    if not re.match(r"U?Int\d|Decimal|Float|Date|Bool", base):
        return
    cast = _cast(given, _nullable(base))
    changed = f"(CAST({cast}, toTypeName({given})) != {given} AND {given} = {given})"
    if "Int" in base:  # -1 becomes the greatest UInt64, and that becomes -1 again.
        changed += f" OR (isNotNull({given}) AND isNull(accurateCastOrNull({given}, '{base}')))"
    if digits := re.fullmatch(r"Decimal\(\s*(\d+),\s*(\d+)\s*\)", base):
        # A cast checks only that the value fits the type's bytes.
        greatest = Decimal(f"{'9' * int(digits[1])}e-{digits[2]}")
        changed += f" OR abs({cast}) > CAST('{greatest:f}', '{base}')"
    same = ", ".join(quoted(each, "'") for each in (base, _nullable(base)))
    fault = f"has values that {base} cannot hold exactly"
    yield f"if(toTypeName({given}) IN ({same}), 0, {changed})", fault


def _rules(column: DataColumn, value: str) -> Iterator[tuple[str, str]]:
    if column.values:
        listed = ", ".join(quoted(each, "'") for each in column.values)
        other = f"isNotNull({value}) AND toString({value}) NOT IN ({listed})"
        yield other, f"has values other than {', '.join(column.values)}"
    for sign, bound in column.bounds.items():
        limit = number(bound, column)
        yield f"NOT ({value} {sign} {limit})", f"has values that are not {sign} {bound}"
