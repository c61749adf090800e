"""ClickHouse types as text: whether one is valid, its family, and whether it takes NULL."""

import re
from collections.abc import Sequence
from functools import lru_cache

from dpone.contracts.lexer import Token, comma_separated
from dpone.manifest.reading.problems import Invalid, closest
from dpone.manifest.sql.tokens import balanced_tokens, words

_PLAIN = (
    *(f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64, 128, 256)),
    *words("BFloat16 Bool Date Date32 Float32 Float64 IPv4 IPv6 LineString MultiLineString"),
    *words("MultiPolygon Point Polygon Ring String Time UUID"),
)
_MANY = 10_000
# The least and the most arguments that each type takes.
_ARGUMENTS = {
    **dict.fromkeys(_PLAIN, (0, 0)),
    **dict.fromkeys(("Array", "Nullable", "LowCardinality", "FixedString", "Time64"), (1, 1)),
    **dict.fromkeys(("Decimal32", "Decimal64", "Decimal128", "Decimal256"), (1, 1)),
    **dict.fromkeys(("Tuple", "Variant", "Nested", "Enum", "Enum8", "Enum16"), (1, _MANY)),
    **dict.fromkeys(("AggregateFunction", "SimpleAggregateFunction"), (1, _MANY)),
    **dict.fromkeys(("JSON", "Dynamic"), (0, _MANY)),
    "DateTime": (0, 1),
    "DateTime64": (0, 2),
    # ClickHouse would read a bare Decimal as Decimal(10, 0), and cut off every fraction.
    "Decimal": (1, 2),
    "Map": (2, 2),
}
_OF_TYPES = {"Array", "Nullable", "LowCardinality", "Map", "Tuple", "Variant", "Nested"}
_NEVER_NULL = {"Array", "Map", "Nullable", "LowCardinality"}
_FROM_OTHER_DATABASES = {
    **dict.fromkeys(("text", "varchar", "nvarchar", "char"), "String"),
    **dict.fromkeys(("int", "integer"), "Int32"),
    **dict.fromkeys(("float", "double"), "Float64"),
    "bigint": "Int64",
    "numeric": "Decimal",
    "timestamp": "DateTime64",
}
LOGICAL_TYPES = {
    "integer": "Int64",
    "string": "String",
    "boolean": "Bool",
    "date": "Date32",
    "timestamp": "DateTime64(6, 'UTC')",
}
_FAMILIES = {
    "integer": r"U?Int\d",
    "number": "Decimal|B?Float",
    "boolean": "Bool",
    "timestamp": "DateTime",
    "date": "Date",
    "array": "Array",
    "object": "Map|Tuple|JSON",
    "string": "",
}
_CODE = "DPONE_TYPE_INVALID"


def logical_type(type: str) -> str:
    """The ODCS name for the family of a ClickHouse type."""
    base = re.sub(r"^(LowCardinality\(|Nullable\()*", "", type)
    return next(name for name, pattern in _FAMILIES.items() if re.match(pattern, base))


def is_nullable(type: str) -> bool:
    return type.removeprefix("LowCardinality(").startswith("Nullable(")


def nullable(type: str) -> str:
    if is_nullable(type) or logical_type(type) in ("array", "object"):
        return type
    inner = re.fullmatch(r"LowCardinality\((.*)\)", type)
    return f"LowCardinality(Nullable({inner[1]}))" if inner else f"Nullable({type})"


@lru_cache(maxsize=1024)
def check_type(text: str) -> None:
    """Raises `Invalid`."""
    _check(balanced_tokens(text, "clickhouse"), len(text.rstrip()))


def _check(tokens: Sequence[Token], end: int | None = None) -> None:
    if not tokens or not _is_one_type(tokens) or end not in (None, tokens[-1].end):
        fix = "Write one type, such as Nullable(Decimal(18, 2)); inside {…}, put it in quotes."
        raise Invalid("This is not one ClickHouse type.", fix, _CODE)
    name, inner = tokens[0].text, tokens[0].depth + 1
    if name not in _ARGUMENTS:
        match = _FROM_OTHER_DATABASES.get(name.lower()) or closest(name, _ARGUMENTS)
        if match:
            raise Invalid(f"'{name}' is not a ClickHouse type.", f"Did you mean '{match}'?", _CODE)
        raise Invalid("This is not a ClickHouse type.", "Use one such as String or Int64.", _CODE)
    arguments = comma_separated(tokens[2:-1], inner)
    least, most = _ARGUMENTS[name]
    if not least <= len(arguments) <= most:
        count = f"at least {least}" if len(arguments) < least else f"at most {most}"
        raise Invalid(f"{name} takes {count} in brackets.", "Correct its arguments.", _CODE)
    for argument in arguments if name in _OF_TYPES else ():
        named = name in ("Tuple", "Nested") and len(argument) > 1 and argument[1].kind == "word"
        _check(argument[1:] if named else argument)
    if name == "Nullable" and (held := arguments[0][0].text) in _NEVER_NULL:
        raise Invalid(f"Nullable cannot hold {held}.", f"Put Nullable inside {held}.", _CODE)
    if name == "Decimal":
        spelt = ["".join(token.text for token in argument) for argument in arguments]
        numbers = [int(text) if text.isdecimal() and len(text) < 3 else -1 for text in spelt]
        precision, scale, *_ = *numbers, 0
        if not (1 <= precision <= 76 and 0 <= scale <= precision):
            fix = "Write Decimal(P, S), with P from 1 to 76 and S at most P."
            raise Invalid("This precision or scale is out of range.", fix, _CODE)


def _is_one_type(tokens: Sequence[Token]) -> bool:
    outer = [token.word for token in tokens[1:] if token.depth == tokens[0].depth]
    return (
        tokens[0].kind == "word"
        and outer in ([], ["(", ")"])
        and all(t.word != ";" for t in tokens)
    )
