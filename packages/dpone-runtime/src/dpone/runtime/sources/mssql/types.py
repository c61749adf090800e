"""The type map: how each SQL Server type is selected, carried in Arrow and kept in ClickHouse."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import pyarrow as pa

from dpone.runtime.sources.source import Column

TEXT, BYTES, MICROSECONDS = pa.large_string(), pa.large_binary(), pa.timestamp("us", "UTC")


class Rule(NamedTuple):
    clickhouse: str
    arrow: pa.DataType  # None for a decimal, whose Arrow type takes the column's own digits.
    select: str = "{c}"
    unbounded: bool = False

    @property
    def free_text(self) -> bool:
        return bool(self.clickhouse == "String" and self.arrow == TEXT)


# A value's own type decides, since the default text of a float, money or datetime drops digits.
_VARIANT = """CAST(CASE
WHEN {base} IN ('datetime', 'smalldatetime')
THEN CONVERT(nvarchar(23), CAST({c} AS datetime), 121)
WHEN {base} = 'date' THEN CONVERT(nvarchar(10), CAST({c} AS date), 121)
WHEN {base} = 'time' THEN CAST(CAST({c} AS time(7)) AS nvarchar(16))
WHEN {base} = 'datetime2' THEN CAST(CAST({c} AS datetime2(7)) AS nvarchar(27))
WHEN {base} = 'datetimeoffset' THEN CAST(CAST({c} AS datetimeoffset(7)) AS nvarchar(34))
WHEN {base} IN ('float', 'real') THEN LTRIM(RTRIM(CONVERT(nvarchar(30), CAST({c} AS float), 3)))
WHEN {base} IN ('money', 'smallmoney') THEN CAST(CAST({c} AS decimal(19, 4)) AS nvarchar(21))
WHEN {base} IN ('binary', 'varbinary') THEN CONVERT(nvarchar(max), CAST({c} AS varbinary(8000)), 1)
ELSE CAST({c} AS nvarchar(max)) END AS nvarchar(max))""".replace(
    "{base}", "CAST(SQL_VARIANT_PROPERTY({c}, 'BaseType') AS nvarchar(128))"
)
_UTC = "CAST(SWITCHOFFSET({c}, '+00:00') AS datetime2({scale}))"
_TIMESTAMP = "DateTime64({scale}, 'UTC')"
_DECIMAL = Rule("Decimal({precision}, {scale})", None)
# The server decodes its code pages. A driver would go through the client's, and write ? for gaps.
_CODE_PAGE = Rule("String", TEXT, "CAST({c} AS nvarchar({length}))")
_LONG_TEXT = Rule("String", TEXT, "CAST({c} AS nvarchar(max))", unbounded=True)
_LONG_BYTES = Rule("String", BYTES, "CAST({c} AS varbinary(max))", unbounded=True)
_SHAPE = Rule(
    "String",
    TEXT,
    "N'SRID=' + CAST({c}.STSrid AS nvarchar(11)) + N';' + {c}.AsTextZM()",
    unbounded=True,
)

# `vector` is absent: it converts only to text, whose 8 digits are one too few for a float32.
RULES = {
    "bit": Rule("Bool", pa.bool_()),
    "tinyint": Rule("UInt8", pa.uint8()),
    "smallint": Rule("Int16", pa.int16()),
    "int": Rule("Int32", pa.int32()),
    "bigint": Rule("Int64", pa.int64()),
    "real": Rule("Float32", pa.float32()),
    "float": Rule("Float64", pa.float64()),
    "decimal": _DECIMAL,
    "numeric": _DECIMAL,
    # As money, some drivers hand over two decimal places.
    "money": Rule("Decimal(19, 4)", pa.decimal128(19, 4), "CAST({c} AS decimal(19, 4))"),
    "smallmoney": Rule("Decimal(10, 4)", pa.decimal128(10, 4), "CAST({c} AS decimal(10, 4))"),
    "date": Rule("Date32", pa.date32()),
    "smalldatetime": Rule("DateTime64(0, 'UTC')", MICROSECONDS),
    "datetime": Rule("DateTime64(3, 'UTC')", MICROSECONDS),
    "datetime2": Rule(_TIMESTAMP, MICROSECONDS),
    "datetimeoffset": Rule(_TIMESTAMP, MICROSECONDS, _UTC),
    # Both drivers drop a seventh digit, and Arrow's nanoseconds end in 2262. The text of these
    # types is the same in every language.
    "datetime2(7)": Rule(_TIMESTAMP, TEXT, "CAST({c} AS nvarchar(27))"),
    "datetimeoffset(7)": Rule(_TIMESTAMP, TEXT, f"CAST({_UTC} AS nvarchar(27))"),
    "time": Rule("String", TEXT, "CAST({c} AS nvarchar(16))"),
    "char": _CODE_PAGE,
    "varchar": _CODE_PAGE,
    "nchar": Rule("String", TEXT),
    "nvarchar": Rule("String", TEXT),
    "text": _LONG_TEXT,
    "ntext": _LONG_TEXT,
    "xml": _LONG_TEXT,
    "json": _LONG_TEXT,
    "binary": Rule("String", BYTES),
    "varbinary": Rule("String", BYTES, "CAST({c} AS varbinary({length}))"),
    "image": _LONG_BYTES,
    "uniqueidentifier": Rule("UUID", TEXT),
    "rowversion": Rule("UInt64", pa.uint64(), "CAST(CAST({c} AS binary(8)) AS bigint)"),
    "hierarchyid": Rule("String", TEXT, "CAST({c} AS nvarchar(4000))"),
    "geography": _SHAPE,
    "geometry": _SHAPE,
    "sql_variant": Rule("String", TEXT, _VARIANT, unbounded=True),
}

_SYNONYMS = {"timestamp": "rowversion", "sysname": "nvarchar"}
_SIZED = ("char", "varchar", "nchar", "nvarchar", "binary", "varbinary")
_BOUNDED = {
    **dict.fromkeys(("char", "varchar", "nvarchar", "text", "ntext"), "varchar"),
    **dict.fromkeys(("varbinary", "image"), "varbinary"),
}
_WALL_CLOCK = ("smalldatetime", "datetime", "datetime2")
_IGNORED: dict[str, Literal["case", "accents"]] = {"CI": "case", "AI": "accents"}
_FRACTIONAL = ("time", "datetime2", "datetimeoffset")


@dataclass(frozen=True)
class ServerColumn:
    """A column as the server describes it. A `length` of -1 is (max)."""

    name: str
    kind: str
    length: int = 0
    precision: int = 0
    scale: int = 0
    nullable: bool = True
    collation: str | None = None
    # What a (max) value is taken to hold when the largest fetch is sized. The rows seen so far
    # would not do, since large values may follow any number of small ones.
    usual_bytes: int = 1 << 19

    @property
    def declared(self) -> str:
        if self.kind in _SIZED:
            return f"{self.kind}({'max' if self.length < 0 else self.length})"
        if self.kind in _FRACTIONAL:
            return f"{self.kind}({self.scale})"
        if RULES.get(self.kind) is _DECIMAL:
            return f"{self.kind}({self.precision}, {self.scale})"
        return self.kind

    @property
    def rule(self) -> Rule:
        return RULES.get(self.declared) or RULES[self.kind]

    @property
    def arrow(self) -> pa.DataType:
        return self.rule.arrow or pa.decimal128(self.precision, self.scale)

    @property
    def unbounded(self) -> bool:
        """Whether it is selected as a (max) type. An nvarchar(n) ends at 4,000 characters."""
        too_long = self.rule is _CODE_PAGE and self.length > 4000
        return self.rule.unbounded or too_long or self.length < 0

    def select(self, quoted: str) -> str:
        length = "max" if self.unbounded else max(self.length, 1)
        return self.rule.select.format(c=quoted, length=length, scale=self.scale)

    def as_text(self, quoted: str) -> str:
        """For a digest. The default style of a float or a datetime would drop digits."""
        styles = {"real": ", 2", "float": ", 2", "datetime": ", 121", "smalldatetime": ", 121"}
        value = self.select(quoted)
        value = f"CHECKSUM(HASHBYTES('MD5', {value}))" if self.rule.arrow == BYTES else value
        return f"CONVERT(nvarchar(max), {value}{styles.get(self.kind, '')})"

    def cut(self, size: int) -> "ServerColumn":
        """The column as a bounded type, if one holds all of its values of up to `size` bytes."""
        if self.unbounded and self.kind in _BOUNDED:
            return replace(self, kind=_BOUNDED[self.kind], length=size)
        return self

    def column(self) -> Column:
        if self.kind not in RULES:
            return Column(self.name, None, self.declared)
        type_ = self.rule.clickhouse.format(precision=self.precision, scale=self.scale)
        type_ = f"Nullable({type_})" if self.nullable else type_
        column = Column(self.name, type_, self.declared, wall_clock=self.kind in _WALL_CLOCK)
        if not self.collation:
            return column
        flags = self.collation.upper().split("_")
        blind = (what for flag, what in _IGNORED.items() if flag in flags)
        return replace(column, ignores=("trailing spaces", *blind))


def kind_of(system_type: str | None, user_type: str | None) -> str:
    """An alias is read as its base type. A CLR type has none, and a vector's is mere storage."""
    name = user_type if user_type == "vector" or not system_type else system_type
    kind = (name or "unknown").partition("(")[0]
    return _SYNONYMS.get(kind, kind)
