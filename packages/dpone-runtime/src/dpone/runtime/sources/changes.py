"""A source as a load sees it: it yields a change set, and a checkpoint to go on from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Protocol

import pyarrow as pa

from dpone.contracts.run import Interval, ReadBy
from dpone.runtime.clickhouse.scratch import Scratch
from dpone.runtime.clickhouse.types import Type
from dpone.runtime.sources.field import Field
from dpone.runtime.sources.source import Column, Window

Checkpoint = dict[str, Any]
"""JSON that only its source understands. The journal keeps it with the rows that it describes."""

STAGED = "__dpone__staged_rows"
"""What a subquery in a read's `aggregate` calls the staged rows."""

ROW_INTERVAL = "__dpone__interval"
"""In a merge with no cursor: the end of the latest interval that gave a row, or its path's time."""

ROW_FILE = "__dpone__file"
"""In an append of files: each row's path. Under several writers, after its own and `OWNER_END`."""
OWNER_END = "::"

LoadedColumns = Mapping[str, Type | None]
"""A process's columns, with their staged types. None for one that the source has lost."""

ServerSelect = Callable[[str], str]
"""For rows that the target's server can read itself: the SELECT that gives these expressions."""


@dataclass(frozen=True)
class Parts:
    """The `column` says which part of the source, such as a file, each row is from.

    Those with these `names` were read whole. The target may hold their rows under `aliases`.
    `on_few_kept` gets the number of their earlier rows that leave, if that is most. They are
    `new` if it is known that none was ever loaded.
    """

    column: str
    names: Sequence[str]
    aliases: Sequence[str]
    on_few_kept: Callable[[int], None] = field(repr=False)
    new: bool = False


@dataclass(frozen=True)
class Read:
    """A change set. Of the rows that it `covers`, one that was not read is gone from the source.

    Its `checkpoint` follows from the value of the SQL `aggregate` over the staged rows. `count`
    asks the source for the number of rows, apart from reading them. `covers_next` says whether
    the same read, repeated, would see all that a read from that checkpoint would.
    """

    rows: Iterator[pa.RecordBatch] | ServerSelect
    covers: Literal["everything", "changes"] | Window | Interval
    current: bool  # False for files, whose rows may be older than the target's.
    count: Callable[[], int | None]
    estimate: int | None = None
    aggregate: str = "NULL"
    checkpoint: Callable[[Any], Checkpoint | None] = lambda _: None
    covers_next: Callable[[Checkpoint | None], bool] = lambda _: True
    # Set if the rows are every insert and update: it counts all of the source's rows.
    total: Callable[[], int | None] | None = None
    # With `total`, for a key of one integer column: all keys, as `WholeReader.key_blocks` has them.
    key_blocks: Callable[[], Iterator[pa.RecordBatch]] | None = None
    # Set if a log gives every key that has changed. It reads them in the key's fields.
    changed_keys: Callable[[Sequence[Field]], "Read"] | None = None
    parts: Parts | None = None
    # With `parts`: given the staged table, it names other parts whose place those rows take.
    superseded: Callable[[Scratch, str, LoadedColumns], Sequence[str]] = lambda *_: ()
    # With `ROW_INTERVAL`: the latest time that it covers, and whether each row has its own.
    latest: datetime | None = None
    dated_rows: bool = False
    by: ReadBy | None = None
    stamp: str = ""  # Reads with different stamps are not the same read, whatever their rows.
    why_everything: str | None = None  # If a checkpoint was given, and could not be trusted.
    # If everything was read only to find late rows: where a read from the watermark would start.
    usual_start: str | None = None
    # The watermark that it went by, if the source may since have given out such numbers again.
    doubted_mark: Callable[[], str | None] = lambda: None
    # Called if a merge meets keys that the target has, with the number that it would update. It
    # raises if the target's rows may be newer, and may add to the checkpoint that will be saved.
    on_known_keys: Callable[[Checkpoint, int], None] = lambda *_: None


class ChangeSource(Protocol):
    def describe(self, wanted: Mapping[str, str]) -> Sequence[Column]:
        """Every column. A source without types of its own adopts the `wanted` ones, by name."""

    def read(
        self, fields: Sequence[Field], since: Checkpoint | None, interval: Interval | None
    ) -> Read:
        """The rows that changed `since` a checkpoint, or those of the `interval`, or else all."""
