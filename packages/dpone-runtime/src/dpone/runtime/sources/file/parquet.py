"""Reads Parquet files with the types that they declare."""

import json
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dpone.contracts.errors import DponeError
from dpone.runtime.clickhouse.types import UNIT_SCALES
from dpone.runtime.sources.file.files import BLOCK_BYTES, File, fetching
from dpone.runtime.sources.file.guessing import Guessing
from dpone.runtime.sources.file.wanted import Wanted
from dpone.runtime.sources.source import Column, WrongGuess

_TYPES = {
    **{getattr(pa, f"int{bits}")(): f"Int{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(pa, f"uint{bits}")(): f"UInt{bits}" for bits in (8, 16, 32, 64)},
    pa.float32(): "Float32",
    pa.float64(): "Float64",
    pa.bool_(): "Bool",
    pa.string(): "String",
    pa.binary(): "String",
    pa.null(): "String",
    pa.date32(): "Date32",
    pa.uuid(): "UUID",
}
_PLAINER = {
    pa.float16(): pa.float32(),
    pa.large_string(): pa.string(),
    pa.string_view(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.binary_view(): pa.binary(),
    pa.date64(): pa.date32(),
}
_FLOAT = re.compile(r"\b(float|double)\b")
_BATCH_BYTES, _BATCH_ROWS, _PROBE_ROWS = 4 * BLOCK_BYTES, 1 << 17, 16
_SHARING = {"PLAIN_DICTIONARY", "RLE_DICTIONARY", "DELTA_BYTE_ARRAY"}
_FOOTERS_AT_ONCE, _SMALL_BYTES = 8, 8 << 20
# Bytes in memory need no buffer. Each read of a stream that is not Arrow's own may be a request.
_BUFFER_BYTES: dict[type, int] = {pa.BufferReader: 0, pa.OSFile: 1 << 16}
_OTHER_TYPE = "Write the column in another type, or list it under source.options.exclude_columns."
# Microseconds from 1970 to the start of the year 1, and to the end of 9999.
_FIRST, _LAST = -62_135_596_800 * 10**6, 253_402_300_800 * 10**6


class ParquetFiles(Guessing[pa.Schema]):
    """Types come from every file's footer, which in a bucket is a request for each.

    Under `guessing`, a few files that agree stand for all, and `read` checks the others.
    """

    warnings: Sequence[DponeError] = ()

    def __init__(self, files: Sequence[File]) -> None:
        self._files = files
        self._fields: dict[str, pa.Field] = {}
        self.headers: dict[tuple[str, ...], File] = {}
        self.untyped: set[str] = set()
        self.rows: int | None = None

    def describe(self, wanted: Wanted) -> list[Column]:
        fields: dict[str, pa.Field] = {}
        schemas: list[pa.Schema] = []
        for file, schema in self._schemas():
            if schema in schemas:
                continue
            schemas.append(schema)
            self.headers.setdefault(tuple(schema.names), file)
            for field in schema:
                if len(schema.get_all_field_indices(field.name)) > 1:
                    cause = f"two columns are called {field.name!r}"
                    raise file.error("REPEATED_NAME", cause, "Rename one of them.")
                field = field.with_type(_plain(field.type))
                fields[field.name] = _wider(file, fields.get(field.name, field), field)
        self.untyped = {n for n, f in fields.items() if f.type == pa.null() and not wanted.type(n)}
        self._fields = fields
        columns = []
        for name, field in fields.items():
            declared = [schema.field(name).type for schema in schemas if name in schema.names]
            type = _column_type(field.type, nullable=field.nullable or len(declared) < len(schemas))
            adopts = field.type == pa.null() and bool(wanted.type(name))
            if adopts:
                type = wanted.text_column(name).type
            elif field.type == pa.list_(pa.null()):  # Lists that are all empty.
                type = wanted.type(name) or type
            wall_clock = all(pa.types.is_timestamp(each) and not each.tz for each in declared)
            columns.append(Column(name, type, str(field.type), adopts, wall_clock))
        return columns

    def read(self, columns: Sequence[Column]) -> Iterator[tuple[File, int, dict[str, pa.Array]]]:
        fields = [self._fields[column.name] for column in columns]
        rows = 0
        for file in fetching(self._files):
            with _open(file) as parquet:
                if not parquet.metadata.num_rows:
                    continue  # It may have no columns either.
                if self._guess is not None and parquet.schema_arrow != self._guess:
                    raise WrongGuess
                rows += parquet.metadata.num_rows
                for batch in _batches(file, parquet, {field.name for field in fields}):
                    yield file, len(batch), {f.name: _column_values(file, batch, f) for f in fields}
        self.rows, self._guess = rows, None

    def _schemas(self) -> Iterator[tuple[File, pa.Schema]]:
        files = self._files
        with ThreadPoolExecutor(_FOOTERS_AT_ONCE) as pool:
            # For large files a footer is little work, and a wrong guess much.
            small = sum(file.size for file in files) < len(files) * _SMALL_BYTES
            if self._may_guess and small and len(files) > _FOOTERS_AT_ONCE:
                # From the first to the last, since columns tend to change over time.
                spread = [files[0], files[len(files) // 2], files[-1]]
                schemas, counts = zip(*pool.map(_footer, spread), strict=True)
                if any(counts) and schemas.count(schemas[0]) == len(schemas):
                    self._guess = schemas[0]
                    self.guessed_rows = sum(counts) * len(files) // len(spread)
                    yield files[0], schemas[0]
                    return
            self.rows, empty = 0, dict[tuple[str, ...], File]()
            for file, (schema, rows) in zip(files, pool.map(_footer, files), strict=True):
                self.rows += rows
                if rows:
                    yield file, schema
                else:
                    empty.setdefault(tuple(schema.names), file)
        # No type is fixed from no values: pandas makes floats of empty columns.
        for names, file in () if self.rows else empty.items():
            yield file, pa.schema([(name, pa.null()) for name in names])


@contextmanager
def _open(file: File, int96_unit: str = "us") -> Iterator[pq.ParquetReader]:
    with file.open_seekable() as stream:
        parquet = pq.ParquetReader()
        parquet.open(
            stream,
            buffer_size=_BUFFER_BYTES.get(type(stream), 2 << 20),
            pre_buffer=False,
            coerce_int96_timestamp_unit=int96_unit,
            page_checksum_verification=True,
            arrow_extensions_enabled=True,
        )
        yield parquet


def _footer(file: File) -> tuple[pa.Schema, int]:
    with _open(file) as parquet:
        return parquet.schema_arrow, parquet.metadata.num_rows


def _batches(file: File, parquet: pq.ParquetReader, names: set[str]) -> Iterator[pa.RecordBatch]:
    """Batches of about one size in bytes."""
    _refuse_lost_nanoseconds(file, parquet, names)
    leaves = _leaves(parquet, names)
    for group in range(parquet.num_row_groups):
        if parquet.metadata.row_group(group).num_rows:
            rows = min(_BATCH_ROWS, _BATCH_BYTES // _row_bytes(parquet, group, leaves))
            yield from parquet.iter_batches(max(rows, 1), [group], leaves)


def _row_bytes(parquet: pq.ParquetReader, group: int, leaves: list[int]) -> int:
    """About what a row takes once it is decoded.

    The footer tells, but for text that is stored once for many rows. Only those columns are tried,
    since their first rows cost a whole page each.
    """
    facts, size, shared = parquet.metadata.row_group(group), 0, []
    for leaf in leaves:
        chunk = facts.column(leaf)
        width = parquet.metadata.schema.column(leaf).length or 8
        size += max(chunk.total_uncompressed_size, chunk.num_values * width)
        if chunk.physical_type == "BYTE_ARRAY" and not _SHARING.isdisjoint(chunk.encodings):
            shared.append(leaf)
    size //= facts.num_rows
    if shared:
        probe = next(parquet.iter_batches(_PROBE_ROWS, [group], shared, use_threads=False))
        size += probe.nbytes // len(probe)
    return max(size, 1)


def _leaves(parquet: pq.ParquetReader, names: set[str]) -> list[int]:
    """By number, since Arrow takes a dot in a name for a step into a nested column."""
    paths = parquet.column_paths
    return [number for number, path in enumerate(paths) if path[0] in names] or [0]


def _refuse_lost_nanoseconds(file: File, parquet: pq.ParquetReader, names: set[str]) -> None:
    """An INT96 is read as microseconds, to keep its range. Fail if that would drop digits."""
    for leaf in _leaves(parquet, names):
        column = parquet.metadata.schema.column(leaf)
        if column.physical_type != "INT96":
            continue
        with _open(file, "ns") as finer:
            groups = range(parquet.num_row_groups)
            readers = (each.iter_batches(_BATCH_ROWS, groups, [leaf]) for each in (parquet, finer))
            for pair in zip(*readers, strict=True):
                micros, nanos = (_innermost(batch[0]).view(pa.int64()) for batch in pair)
                differing = micros.filter(pc.not_equal(pc.multiply(micros, 1000), nanos))
                if len(differing):
                    near = _FIRST <= differing[0].as_py() < _LAST
                    what = "nanoseconds" if near else "a date outside the years 1 to 9999"
                    cause = f"column {column.path!r} holds {what} in the retired INT96 type"
                    raise file.error("TYPE_MISMATCH", cause, _OTHER_TYPE)


def _innermost(values: pa.Array) -> pa.Array:
    if pa.types.is_struct(values.type):
        return _innermost(values.flatten()[0])
    return _innermost(values.values) if pa.types.is_nested(values.type) else values


def _plain(type: pa.DataType) -> pa.DataType:
    """The simplest Arrow type for the same values: no dictionaries, views or extensions."""
    types = pa.types
    if types.is_dictionary(type):
        return _plain(type.value_type)
    if isinstance(type, pa.BaseExtensionType) and type != pa.uuid():
        return _plain(type.storage_type)
    if types.is_list(type) or types.is_large_list(type) or types.is_fixed_size_list(type):
        return pa.list_(pa.field("item", _plain(type.value_type), type.value_field.nullable))
    if types.is_decimal(type):
        return (pa.decimal128 if type.precision <= 38 else pa.decimal256)(
            type.precision, type.scale
        )
    if types.is_timestamp(type):
        return pa.timestamp(type.unit, "UTC")
    return pa.binary() if types.is_fixed_size_binary(type) else _PLAINER.get(type, type)


def _wider(file: File, known: pa.Field, field: pa.Field) -> pa.Field:
    """The type that holds both files' values. Arrow would widen a decimal to a float.

    An integer may become one, as pandas does beside a NULL, since that cast checks each value.
    """
    try:
        schemas = [pa.schema([known]), pa.schema([field])]
        wider = pa.unify_schemas(schemas, promote_options="permissive").field(0)
        if not (_FLOAT.search(str(wider.type)) and "decimal" in f"{known.type} {field.type}"):
            return wider
    except pa.ArrowException:
        pass
    raise file.error(
        "TYPE_MISMATCH",
        f"column {field.name!r} is {field.type} here, but {known.type} in an earlier file",
        "Write the files with one type, or load them in separate processes.",
    )


def _column_type(type: pa.DataType, *, nullable: bool, nested: bool = False) -> str | None:
    types = pa.types
    if _has_records(type):
        return ("Nullable(String)" if nullable else "String") if _fits_json(type) else None
    if types.is_list(type):
        item = _column_type(type.value_type, nullable=type.value_field.nullable, nested=True)
        return item and f"Array({item})"
    if types.is_decimal(type):
        name = f"Decimal({type.precision}, {type.scale})"
    elif types.is_timestamp(type):
        name = f"DateTime64({UNIT_SCALES[type.unit]}, 'UTC')"
    elif nested and (type == pa.uuid() or type not in _TYPES):
        return None
    elif types.is_time(type) or types.is_duration(type):
        name = "String" if types.is_time(type) else "Int64"
    elif type in _TYPES:
        name = _TYPES[type]
    else:
        return None
    return f"Nullable({name})" if nullable else name


def _has_records(type: pa.DataType) -> bool:
    """Structs and maps, and lists of them, are loaded as JSON text."""
    if pa.types.is_list(type):
        return _has_records(type.value_type)
    return bool(pa.types.is_struct(type) or pa.types.is_map(type))


def _fits_json(type: pa.DataType) -> bool:
    if pa.types.is_nested(type):
        return all(_fits_json(type.field(number).type) for number in range(type.num_fields))
    finer_than_python = getattr(type, "unit", None) == "ns"
    return not (finer_than_python or _plain(type) == pa.binary() or pa.types.is_duration(type))


def _json_text(file: File, name: str, values: pa.Array) -> pa.StringArray:
    try:
        records = values.to_pylist(maps_as_pydicts="strict")
        write = json.JSONEncoder(ensure_ascii=False, default=str).encode
        return pa.array([None if each is None else write(each) for each in records], pa.string())
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        why = "a date is outside the years 1 to 9999" if type(error) is OverflowError else error
        cause = f"a struct or map in column {name!r} cannot be written as JSON: {why}"
        raise file.error("TYPE_MISMATCH", cause, _OTHER_TYPE) from None


def _column_values(file: File, batch: pa.RecordBatch, field: pa.Field) -> pa.Array:
    at = batch.schema.get_field_index(field.name)
    try:
        values = batch[at].cast(field.type) if at >= 0 else pa.nulls(len(batch), field.type)
    except pa.ArrowInvalid:
        cause = f"column {field.name!r} has a value that another file's {field.type} cannot hold"
        raise file.error("TYPE_MISMATCH", cause, "Write the files with one type.") from None
    if _has_records(field.type):
        return _json_text(file, field.name, values)
    if field.type == pa.uuid():
        return _uuid_text(values.storage)
    if pa.types.is_time(field.type) or field.type == pa.null():
        return values.cast(pa.string())
    return values.cast(pa.int64()) if pa.types.is_duration(field.type) else values


def _uuid_text(values: pa.FixedSizeBinaryArray) -> pa.StringArray:
    validity, data = values.buffers()
    buffers = [validity, pa.py_buffer(data.hex().lower())]
    text = pa.Array.from_buffers(pa.binary(32), len(values), buffers, offset=values.offset)
    text = text.cast(pa.binary())
    for position in (20, 16, 12, 8):
        text = pc.binary_replace_slice(text, position, position, "-")
    return text.cast(pa.string())
