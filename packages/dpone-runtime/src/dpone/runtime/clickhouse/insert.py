"""Inserts chunks of Arrow rows, in the plain types that Arrow and ClickHouse share.

The server casts each column to its table's type, and may round or clamp. So the caller must know
that the values fit: for a load's rows, `extract/batches.py` checks that.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa

from dpone.contracts.plan import Table
from dpone.runtime.clickhouse import errors, settings, sql
from dpone.runtime.clickhouse.transport import Rows, Transport
from dpone.runtime.clickhouse.types import UNIT_SCALES, parse, unwrap

_PLAIN = {
    pa.bool_(): "Bool",
    pa.float32(): "Float32",
    pa.float64(): "Float64",
    pa.binary(): "String",
    pa.large_binary(): "String",
    pa.date32(): "Date32",
    **{pa.type_for_alias(f"int{bits}"): f"Int{bits}" for bits in (8, 16, 32, 64)},
    **{pa.type_for_alias(f"uint{bits}"): f"UInt{bits}" for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class Layout:
    """The columns of a chunk. Only chunks with the same layout can share a statement."""

    names: tuple[str, ...]
    wire_schema: pa.Schema  # Its names are numbered, so that none needs quoting.
    wire_types: tuple[str, ...]


@dataclass(frozen=True)
class Inserter:
    transport: Transport
    table: Table
    types: Mapping[str, str]
    settings: Mapping[str, str]

    def prepare(self, chunk: pa.Table) -> tuple[Layout, pa.Table]:
        names, columns, types = tuple(chunk.schema.names), {}, []
        for index, (name, column) in enumerate(zip(names, chunk.columns, strict=True)):
            try:
                columns[f"dpone_column_{index}"] = column = column.cast(_plain(column.type))
            except pa.ArrowNotImplementedError:
                message = f"Cannot write column `{name}`: Arrow's {column.type} cannot be sent."
                raise errors.error(errors.VALUE, self.transport.endpoint, message) from None
            types.append(_wire_type(column, self.types.get(name, "")))
        plain = pa.table(columns)
        return Layout(names, plain.schema, tuple(types)), plain

    def write(self, layout: Layout, chunks: Iterator[pa.Table]) -> None:
        head = f"INSERT INTO {sql.table(self.table)} ({sql.names(layout.names)})"
        if self.settings:
            head += f" SETTINGS {settings.assignments(self.settings)}"
        rows = Rows(layout.wire_schema, layout.wire_types, chunks)
        self.transport.send(lambda source: f"{head} SELECT * FROM {source}", rows)


def _wire_type(column: pa.ChunkedArray, target: str) -> str:
    """The ClickHouse type with the layout of a plain column, and room for the target's NULLs."""
    arrow = column.type
    if pa.types.is_list(arrow):
        return f"Array({_wire_type(elements(column), unwrap('Array', target))})"
    if pa.types.is_timestamp(arrow):
        name = f"DateTime64({UNIT_SCALES[arrow.unit]}, 'UTC')"
    elif pa.types.is_decimal(arrow):
        name = f"Decimal({arrow.precision}, {arrow.scale})"
    else:
        name = _PLAIN[arrow]
    return f"Nullable({name})" if column.null_count or parse(target).nullable else name


def _plain(arrow: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(arrow):
        return _plain(arrow.value_type)
    if isinstance(arrow, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return pa.list_(_plain(arrow.value_type))
    if pa.types.is_timestamp(arrow):
        return pa.timestamp(arrow.unit, "UTC")
    if pa.types.is_decimal(arrow):
        decimal = pa.decimal128 if arrow.precision <= 38 else pa.decimal256
        return decimal(arrow.precision, arrow.scale)
    if arrow == pa.large_string():
        return pa.large_binary()
    return arrow if arrow in _PLAIN else pa.binary()


def elements(lists: pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.chunked_array([part.flatten() for part in lists.chunks], lists.type.value_type)
