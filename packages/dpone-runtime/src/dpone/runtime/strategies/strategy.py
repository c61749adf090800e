"""A strategy as a value, and the change that it asks for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dpone.contracts.plan import Target
from dpone.runtime.clickhouse import sql
from dpone.runtime.extract.attempt import Attempt
from dpone.runtime.extract.extract import Extracted
from dpone.runtime.extract.means import ReadPlan
from dpone.runtime.target.journal import Writer
from dpone.runtime.target.state import ExistingTable

NO_JOIN_NULLS = "SETTINGS join_use_nulls = 0"


@dataclass(frozen=True)
class Rows:
    """That many rows of these `columns`, which the `selects` give between them."""

    columns: Sequence[str]
    selects: Sequence[str]
    count: int


@dataclass(frozen=True)
class Change:
    """Drop the `partitions` and the rows that match a condition in `remove`, then `add` rows.

    No row matches two conditions. Without `deleted`, every row that is dropped counts as deleted.
    Of the `written` rows, those that are `updated` replace one of the same key.
    `matching` is how many rows match `remove`, if the strategy has counted them.
    """

    add: Sequence[Rows] = ()
    remove: Sequence[str] = ()
    partitions: Sequence[str] = ()
    written: int = 0
    deleted: int | None = None
    updated: int = 0
    matching: int | None = None


@dataclass(frozen=True)
class LoadStrategy:
    """`change` compares the staged rows with the target, unless the `reading` replaces them all.

    `summary` is its line in a plan, and `keeps` says why the target may hold rows that the source
    lacks. One that `rewrites` rows writes them even if they are equal.
    """

    reading: ReadPlan
    change: Callable[[Extracted, ExistingTable, Writer], Change]
    summary: Callable[[Target], str]
    keeps: str | None = None
    rewrites: bool = False


def with_intervals(
    change: Callable[[Extracted, ExistingTable, Writer], Change],
) -> Callable[[Extracted, ExistingTable, Writer], Change]:
    """A merge that also minds the rows' intervals, if they have any."""

    def both(extracted: Extracted, target: ExistingTable, writer: Writer) -> Change:
        if not extracted.attempt.has_intervals:
            return change(extracted, target, writer)
        from dpone.runtime.strategies.row_intervals import require_no_later_version, restamped

        require_no_later_version(extracted, target)
        return restamped(extracted, target, change(extracted, target, writer))

    return both


def all_rows(attempt: Attempt, table: str) -> Rows:
    """The rows of a work table, in the load's columns."""
    names = list(attempt.shape.columns)
    select = f"SELECT {sql.names(names)} FROM {attempt.schema.sql(table)}"
    return Rows(names, [select], attempt.scratch.rows[table])
