"""Presents a set of files as one source, which must not change while it is read."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.files import UNUSED_OPTIONS, Format
from dpone.contracts.plan import FileSource
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources.changes import ROW_FILE, ChangeSource
from dpone.runtime.sources.destination import Destination
from dpone.runtime.sources.file.changes import FileChanges
from dpone.runtime.sources.file.column_names import require_one_spelling
from dpone.runtime.sources.file.files import BLOCK_BYTES, File, Store
from dpone.runtime.sources.file.folder import Folder
from dpone.runtime.sources.file.folder_columns import as_typed, folder_types, folder_values
from dpone.runtime.sources.file.header import Headers, require_shared_name
from dpone.runtime.sources.file.listing import find_files, refuse_table_files, unpacked
from dpone.runtime.sources.file.wanted import Wanted, is_selected
from dpone.runtime.sources.scan import Scan
from dpone.runtime.sources.source import Column, Window

if TYPE_CHECKING:
    from dpone.runtime.sources.file.parquet import ParquetFiles
    from dpone.runtime.sources.file.text import TextFiles

_SMALL_BATCH_ROWS = 10_000


@contextmanager
def open_files(
    source: FileSource, root: Path, bucket: Endpoint | None = None
) -> Iterator["FileReader"]:
    with ExitStack() as stack:
        if bucket:
            with _needing("buckets"):
                from dpone.runtime.sources.file.bucket import Bucket

                store: Store = stack.enter_context(closing(Bucket(bucket)))
        else:
            store = Folder(root)
        yield FileReader(source, store)


class FileReader:
    """It reads the `chosen` ones of the `listed` files, by default all.

    Before `describe`, a load may choose fewer, and say what it knows of the target: the columns
    that files had `before`, those that are still `empty`, the Arrow type of each of its
    `durations`, and the `owner` to name in `ROW_FILE`.
    """

    def __init__(self, source: FileSource, store: Store) -> None:
        self.source, self.store = source, store
        self._listing_warnings: list[DponeError] = []
        self.listed, self.unmatched = find_files(source, store, self._listing_warnings.append)
        self.chosen = self.listed
        self.owner = ""
        self.empty: Collection[str] = ()
        self.before: Collection[str] = ()
        self.durations: Mapping[str, str] = {}
        self._headers = Headers(source)
        self._own: set[str] = set()
        self._without_values: set[str] = set()

    def tracked(self, scan: Scan, load: Destination) -> ChangeSource:
        return FileChanges(self, scan, load)

    @cached_property
    def format(self) -> Format:
        """The files' one format, with TSV as a kind of CSV."""
        formats = {self.source.format or file.format(): file for file in self._members}
        if "tsv" in formats:
            formats["csv"] = formats.pop("tsv")
        if len(formats) > 1:
            names = " and ".join(file.name for file in formats.values())
            raise failure(
                "DPONE_FILE_FORMAT_UNKNOWN",
                f"{self.source.path} matches files of different formats: {names}.",
                "Narrow the pattern, or set source.options.format.",
                stage="read",
            )
        return next(iter(formats), "csv")

    @property
    def warnings(self) -> list[DponeError]:
        return [*self._listing_warnings, *self._content.warnings]

    @property
    def untyped(self) -> set[str]:
        """The columns that are text only for want of a value."""
        return self._content.untyped | self._without_values

    @property
    def headers(self) -> Mapping[tuple[str, ...], File]:
        """Each list of columns, with the first file that has it."""
        return self._content.headers

    @property
    def path_columns(self) -> list[str]:
        """The columns whose values stand in the files' paths."""
        return [*folder_types(self._members), *filter(None, [self.source.file_column])]

    def guessing(self) -> AbstractContextManager[None]:
        return self._content.guessing()

    def describe(self, wanted: Mapping[str, str]) -> Sequence[Column]:
        asked, source = Wanted(wanted, self.empty), self.source
        with self._unchanged():
            columns = {column.name: column for column in self._content.describe(asked)}
        self._own, folders = set(columns), folder_types(self._members)
        durations = {name: c.source_type for name, c in columns.items() if _is_duration(c)}
        self.durations = {**durations, **self.durations}
        # A column that is left out must still be there, or its name would pass for a mistake.
        before = [n for n in self.before if n in wanted or n in source.exclude_columns]
        require_one_spelling(self._content.headers, before)
        if self.format in ("csv", "excel") and source.skip_rows is None and not source.names:
            require_shared_name(self._content.headers, before)
        added = {n: folders.get(n) for n in (*folders, *before) if n not in columns}
        self._without_values = {n for n, type in added.items() if not (type or asked.type(n))}
        columns |= {name: asked.text_column(name, type or "String") for name, type in added.items()}
        if (name := source.file_column) and columns:
            if name in self._own or name in folders:
                raise _invalid("file_column", f"is {name}, which the files have", "Choose another.")
            if not is_selected(source, name):
                fix = "List it in source.options.columns, or in the contract."
                raise _invalid("file_column", f"is {name}, which is left out", fix)
            columns[name] = Column(name, "LowCardinality(String)", "text")
        return [replace(c, sets_type=name in asked.empty) for name, c in columns.items()]

    def require_headers(self, is_column: Callable[[str], bool]) -> None:
        """After `describe`, refuses a first row of text unless something shows it is a header."""
        with self._unchanged():
            self._headers.require_evidence(is_column)

    def ceiling(self, cursor: Column) -> str | None:
        return None

    def estimate(self) -> int | None:
        return self._content.rows or self._content.guessed_rows

    def count(self, window: Window | None) -> int | None:
        return self._content.rows

    def read(self, columns: Sequence[Column], window: Window | None) -> Iterator[pa.RecordBatch]:
        with self._unchanged():
            yield from _joined(self._batches(columns))

    def _batches(self, columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
        for file, size, arrays in self._content.read([c for c in columns if c.name in self._own]):
            named = folder_values(file.name) | {ROW_FILE: self.owner + file.key}
            named |= {self.source.file_column: file.name} if self.source.file_column else {}
            for column in columns:
                own = arrays.get(column.name)
                if own is None or (column.name in named and own.null_count == size):
                    text = as_typed(column.name, named.get(column.name), column.type or "")
                    with file.reading():
                        value = pa.scalar(text, pa.string()).cast(
                            own.type if own is not None else pa.string()
                        )
                    arrays[column.name] = pa.repeat(value, size)
                elif _is_duration(column):
                    arrays[column.name] = _recounted(file, column, own, self.durations[column.name])
            yield pa.record_batch({column.name: arrays[column.name] for column in columns})

    @cached_property
    def _members(self) -> list[File]:
        with self._unchanged():
            return unpacked(self.source, self.chosen)

    @cached_property
    def _content(self) -> "TextFiles | ParquetFiles":
        """Only the format in use is imported, since each takes some 20 ms."""
        source, files = self.source, self._members
        _check_options(source, UNUSED_OPTIONS[self.format] if files else (), self.format)
        if self.format == "parquet":
            from dpone.runtime.sources.file.parquet import ParquetFiles

            refuse_table_files(source, self.chosen)
            return ParquetFiles(files)
        from dpone.runtime.sources.file.text import TextFiles

        if self.format == "excel":
            with _needing("excel"):
                from dpone.runtime.sources.file.workbook import Workbooks
            return TextFiles(files, source, Workbooks(source, self._headers))
        if self.format == "jsonl":
            from dpone.runtime.sources.file.json_lines import JsonFiles

            return TextFiles(files, source, JsonFiles(source))
        from dpone.runtime.sources.file.delimited import DelimitedFiles

        return TextFiles(files, source, DelimitedFiles(source, self._headers))

    @contextmanager
    def _unchanged(self) -> Iterator[None]:
        """A half-written file can fail in any way, so its change is the cause to report."""
        try:
            yield
        except Exception:
            self._check_unchanged()
            raise
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        for file in self.chosen:
            self.store.check_unchanged(file)


def _joined(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Joins the batches of small files, since each batch costs a load about a millisecond."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        small = batch.num_rows < _SMALL_BATCH_ROWS and batch.nbytes < BLOCK_BYTES
        full = rows >= _SMALL_BATCH_ROWS or size >= BLOCK_BYTES
        if held and (full or not small or batch.schema != held[0].schema):
            yield pa.concat_batches(held)
            held, rows, size = [], 0, 0
        if small:
            held.append(batch)
            rows, size = rows + batch.num_rows, size + batch.nbytes
        else:
            yield batch
    if held:
        yield pa.concat_batches(held)


def _is_duration(column: Column) -> bool:
    return column.source_type.startswith("duration[")


def _recounted(file: File, column: Column, counts: pa.Array, kept: str) -> pa.Array:
    """A duration loads as a bare count, so every file's must be in the unit that is `kept`."""
    own = counts.view(pa.type_for_alias(column.source_type))
    try:
        return own.cast(pa.type_for_alias(kept)).view(pa.int64())
    except pa.ArrowInvalid:
        cause = f"column {column.name!r} has a value that the table's {kept} cannot hold"
        fix = "Write the column in that unit, or run with --full-refresh to take the files' unit."
        raise file.error("TYPE_MISMATCH", cause, fix) from None


def _check_options(source: FileSource, unused: Sequence[str], format: str) -> None:
    for option in unused:
        if getattr(source, option) is not None:
            raise _invalid(option, f"does not apply to {format} files", "Remove it.")
    quote = '"' if source.quote is None else source.quote
    marks = {"delimiter": source.delimiter, "quote": quote or None, "escape": source.escape or None}
    for option, mark in marks.items():
        taken = option == "delimiter" and mark in (quote, source.escape)
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in "\r\n\0" or taken):
            fix = 'Give one ASCII character with no other use. A tab is "\\t", in double quotes.'
            raise _invalid(option, f"cannot be {mark!r}", fix)
    try:
        "".encode(source.encoding or "utf-8")
    except (LookupError, ValueError):
        fix = "Give one of Python's names, such as cp1252, latin-1 or utf-16."
        raise _invalid("encoding", f"{source.encoding!r} is unknown", fix) from None
    if source.date_format is not None:
        from dpone.runtime.sources.file.dates import check_date_format

        check_date_format(source.date_format)


def _invalid(option: str, cause: str, fix: str) -> DponeError:
    message = f"source.options.{option} {cause}."
    return failure("DPONE_FILE_OPTION_INVALID", message, fix, stage="read")


@contextmanager
def _needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise failure(
            "DPONE_CONNECTOR_MISSING",
            f"These files need {error.name}, which is not installed.",
            f"In a checkout of dpone, run: pip install './packages/dpone-runtime[{extra}]'",
            stage="connect",
            exit_code=Exit.LIVE,
        ) from None
