"""What the runtime asks of a source."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal, Protocol

import pyarrow as pa

from dpone.contracts.plan import QuerySource, Table, TableSource
from dpone.runtime.connections.endpoint import Endpoint


@dataclass(frozen=True)
class Column:
    """A source column, and the ClickHouse `type` that a new target gives it.

    Its values arrive as the matching Arrow type (a list for an Array), or as text in
    ClickHouse's own spelling, such as `2025-01-01 00:15:00.1234567` in UTC. Dates and times may
    lie outside the type's range: the least and greatest Arrow values, or the texts `-infinity`
    and `infinity`, stand for the unbounded ones. A decimal as text may be `NaN`. The runtime
    checks for both.

    An `unchecked` column arrives as any text, and the runtime proves that each value converts.
    A column with no `type` cannot be read; that is an error only if the pipeline selects it.
    A `wall_clock` column holds times with no zone, so a target shows them as they are written.
    Two texts are one key to the source if they differ only in what it `ignores`.
    """

    name: str
    type: str | None
    source_type: str
    unchecked: bool = False
    wall_clock: bool = False
    sets_type: bool = False  # The target's column has had no values, so its type may go.
    bookkeeping: bool = False  # It is dpone's own, whichever columns the pipeline selects.
    ignores: tuple[Literal["case", "accents", "trailing spaces"], ...] = ()


@dataclass(frozen=True)
class Window:
    """Rows whose cursor is from `since` and below `until`, and always those where it is NULL.

    A bound is a number, `YYYY-MM-DD` for a date, or `YYYY-MM-DD HH:MM:SS`, which is UTC if the
    column has a time zone.
    """

    cursor: Column
    since: str
    until: str | None = None


class Reader(Protocol):
    """An open source. All its reads see one snapshot, where the database offers one."""

    def describe(self, wanted: Mapping[str, str]) -> Sequence[Column]:
        """Every column. A source without types of its own adopts the `wanted` ones, by name."""

    def ceiling(self, cursor: Column) -> str | None:
        """The greatest value that is safe to keep as a watermark; asked before any read.

        For a date or time it is the source's clock, written like a window's bound. For a number
        it is the value up to which every transaction has ended, or None if that is unknown.
        """

    def estimate(self) -> int | None:
        """A cheap guess at the whole source's row count. It only ever feeds a progress bar."""

    def read(self, columns: Sequence[Column], window: Window | None) -> Iterator[pa.RecordBatch]:
        """Batches of bounded size and one schema. Ends only after the last row, or raises."""

    def count(self, window: Window | None) -> int | None:
        """The exact number of rows that `read` gives, counted apart from it; or None."""


@dataclass(frozen=True)
class Changes:
    """Readers of one snapshot. `rows` gives at least those that were inserted or updated.

    A log also gives the `keys` that changed, in the key's columns: one with no row was deleted.
    Row versions show no deletes, so they come with a reader of the `whole` table to count.
    If the `stamp` has changed, the source was written to, though it may give the same rows.
    """

    rows: Reader
    keys: Reader | None = None
    whole: "WholeReader | None" = None
    stamp: str = ""


class WholeReader(Reader, Protocol):
    def key_blocks(self, column: str) -> Iterator[pa.RecordBatch]:
        """An integer column's values, 64 to a row: a multiple of 64 as `first`, and as `bits` the
        offsets from it that are present. Both are Int64.
        """


class DigestingReader(Reader, Protocol):
    def digest(self, columns: Sequence[Column], window: Window) -> int:
        """A sum over the window's rows that changes with any of their values."""


class History(Protocol):
    """What a database knows of its own past, as of a reader's snapshot.

    A reader may have one as its attribute `history`.
    """

    def evidence(self, columns: Collection[str]) -> dict[str, str]:
        """Facts that change whenever old rows may have. A key starts with one of `CHANGES`."""

    def writers(self, cursor: str) -> Mapping[str, float | None]:
        """Whatever may yet add rows with an old `cursor`, by name, with its age in seconds.

        An age is None if this user may not see it, and infinite if it has no bound.
        """

    def row_version(self, key: Collection[str]) -> int | None:
        """Any write that this snapshot lacks will have this version or a later one.

        None if the rows have no versions, or if nothing keeps that `key` unique.
        """

    def written_since(self, version: int, evidence: Mapping[str, str]) -> Changes | None:
        """The rows written since then; None if that was too long ago."""


CHANGES = {
    "pipeline": "the pipeline's source, key, types or gates have changed",
    "columns": "a column of the source has another definition",
    "server": "the source's server has restarted or is another, or may have been restored",
    "target": "the target's engine or TTL has changed",
    "table": "the source's table was replaced, rewritten or truncated",
}


class WrongGuess(Exception):
    """Types that were guessed from a file's first rows may be why the load failed."""


@dataclass(frozen=True)
class CatalogueTable:
    table: Table
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    estimated_rows: int | None
    parents: tuple[str, ...] = ()  # Tables of the same schema whose rows include its own.


DatabaseSource = TableSource | QuerySource
Opener = Callable[[DatabaseSource], AbstractContextManager[Reader]]


class ConnectorModule(Protocol):
    """A package in `dpone.runtime.sources`, or a plugin. Only `open_reader` is required.

    `SUPPORTS` has "query" if it reads a `QuerySource`, and "predicate" if it applies one.
    """

    SUPPORTS: Collection[str]

    def open_reader(
        self, source: DatabaseSource, endpoint: Endpoint
    ) -> AbstractContextManager[Reader]:
        """Leaving the context cancels whatever the reader still has running."""

    def open_readers(self, endpoint: Endpoint) -> AbstractContextManager[Opener]:
        """Logs in once for many sources. They are read one at a time, each in its own snapshot."""

    def execute(self, statements: Sequence[str], endpoint: Endpoint) -> None:
        """Runs a hook's statements, and commits. With none, it only logs in."""

    def catalogue(self, schema: str, endpoint: Endpoint) -> Sequence[CatalogueTable]:
        """The tables and views of a schema, with their primary keys."""

    def first_rows(
        self, source: DatabaseSource, columns: Sequence[Column], rows: int
    ) -> DatabaseSource:
        """For a sample: a source that the server itself ends after that many rows."""
