"""Spark's types, and a piece of ClickHouse SQL together with the type that Spark gives it."""

import re
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from dpone.contracts.lexer import quoted
from dpone.contracts.model_sql import UNDEFINED, base_type
from dpone.manifest.reading.problems import Invalid

Constant = bool | int | float | str | Decimal | date | None

MAX_DIGITS = 38
TYPE_MISMATCH = "DPONE_PORTABLE_TYPE"
UNSUPPORTED = "DPONE_PORTABLE_UNSUPPORTED"


@dataclass(frozen=True)
class Type:
    """`kind` is Spark's name for it. A list's is its ClickHouse type, and it is only passed on."""

    kind: str
    digits: int = 0
    scale: int = 0

    def __str__(self) -> str:
        return f"decimal({self.digits},{self.scale})" if self.is_decimal else self.kind

    @property
    def is_decimal(self) -> bool:
        return self.kind == "decimal"

    @property
    def is_integer(self) -> bool:
        return self in (INT, BIGINT)

    @property
    def is_number(self) -> bool:
        return self.is_decimal or self in (INT, BIGINT, DOUBLE)

    @property
    def is_list(self) -> bool:
        return self.kind.startswith("Array")

    @property
    def clickhouse(self) -> str:
        if self.is_decimal:
            return f"Decimal({18 if self.digits <= 18 else 38}, {self.scale})"
        return _CLICKHOUSE.get(self, self.kind)

    @property
    def or_null(self) -> str:
        """As a SQL literal, for CAST."""
        return text(self.clickhouse if self.is_list else f"Nullable({self.clickhouse})")


INT, BIGINT, DOUBLE = Type("int", 10), Type("bigint", 20), Type("double")
STRING, BOOLEAN, NULL = Type("string"), Type("boolean"), Type("void")
DATE, TIMESTAMP = Type("date"), Type("timestamp")

_CLICKHOUSE = {
    INT: "Int32",
    BIGINT: "Int64",
    DOUBLE: "Float64",
    STRING: "String",
    BOOLEAN: "Bool",
    DATE: "Date32",
    TIMESTAMP: "DateTime64(6, 'UTC')",
    NULL: "Nothing",
}
_OF_MODELS = {
    r"U?Int(8|16)|Int32": INT,
    r"Int64|UInt32": BIGINT,
    r"UInt64": Type("decimal", 20),
    r"Float(32|64)": DOUBLE,
    r"Bool": BOOLEAN,
    r"Date(32)?": DATE,
    r"DateTime(\(.*)?|DateTime64(\(\s*[0-6].*)?": TIMESTAMP,
    r"String|UUID|Enum.*|IPv[46]": STRING,
}


@dataclass(frozen=True)
class Value:
    """`constant` is set for a literal, to which Spark gives narrower types than to a column."""

    sql: str
    type: Type
    constant: Constant = None

    @property
    def may_fail(self) -> bool:
        return "throwIf(" in self.sql or "accurateCast(" in self.sql


def decimal(digits: int, scale: int) -> Type:
    return Type("decimal", min(digits, MAX_DIGITS), min(scale, MAX_DIGITS))


def model_type(clickhouse: str) -> Type | None:
    """Spark's type for a model's column, if it has one."""
    clickhouse = base_type(clickhouse)
    if exact := re.fullmatch(r"Decimal\(\s*(\d+)\s*,\s*(\d+)\s*\)", clickhouse):
        return decimal(int(exact[1]), int(exact[2])) if int(exact[1]) <= MAX_DIGITS else None
    if clickhouse.startswith("Array("):
        return Type(clickhouse)
    return next((of for name, of in _OF_MODELS.items() if re.fullmatch(name, clickhouse)), None)


def literal(value: Constant) -> Value:
    if value is None:
        return Value("NULL", NULL)
    if isinstance(value, bool):
        # In ORDER BY and GROUP BY, a bare `true` means the first column.
        return Value(f"toBool({int(value)})", BOOLEAN, value)
    if isinstance(value, str):
        return Value(text(value), STRING, value)
    if isinstance(value, float):
        return Value(f"toFloat64({value!r})", DOUBLE, value)
    if isinstance(value, date):
        if not 1900 <= value.year <= 2299:
            raise unsupported("Not every ClickHouse holds this date.", "Keep to 1900 to 2299.")
        return Value(f"toDate32('{value}')", DATE, value)
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        of = INT if -(2**31) <= value < 2**31 else BIGINT
        return Value(f"to{of.clickhouse}({value})", of, value)
    if isinstance(value, Decimal) and len(value.as_tuple().digits) <= MAX_DIGITS:
        scale = len(f"{value:f}".partition(".")[2])
        of = decimal(max(len(value.as_tuple().digits), scale), scale)
        return Value(scaled(f"'{value:f}'", of.digits, scale), of, value)
    raise unsupported("This number has too many digits for Spark.", "Write a smaller one.")


def scaled(sql: str, digits: int, scale: int) -> str:
    """As a ClickHouse decimal with room for that many digits. Further places are cut off."""
    return f"toDecimal{64 if digits <= 18 else 128 if digits <= 38 else 256}({sql}, {scale})"


def unless(condition: str, fault: str, sql: str) -> str:
    """The value, or an error in any row where the condition is true."""
    message = text(f"{UNDEFINED}In a portable step, {fault}.")
    # If the value were a constant NULL, ClickHouse would drop the condition.
    return f"if(throwIf(ifNull({condition}, 0), {message}), NULL, materialize({sql}))"


def text(value: str) -> str:
    return quoted(value, "'")


def mismatch(message: str, fix: str = "Convert it with .cast(…).") -> Invalid:
    return Invalid(message, fix, TYPE_MISMATCH)


def unsupported(message: str, fix: str) -> Invalid:
    return Invalid(message, fix, UNSUPPORTED)
