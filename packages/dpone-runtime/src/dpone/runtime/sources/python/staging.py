"""Work tables on the target's server, for the inputs of a SQL step that are not there already."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from dpone.contracts.errors import DponeError, failure
from dpone.contracts.plan import DataColumn, Target
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.clickhouse.scratch import Scratch
from dpone.runtime.clickhouse.types import parse
from dpone.runtime.sources.python.values import BATCH_ROWS, arrow_column


@dataclass
class Staging:
    """Its tables are named like a load's own, so the next run drops those of one that died."""

    target: Target
    schema: Callable[[], Schema]

    @cached_property
    def _scratch(self) -> Scratch:
        return Scratch(self.schema(), self.target.table.name)

    def select_of(self, model: Sequence[DataColumn], rows: Iterable[pa.Table], where: str) -> str:
        """Writes the rows to a new table, and gives the query that reads them."""
        scratch, types = self._scratch, {each.name: _staged_type(each) for each in model}
        columns = ", ".join(f"{sql.name(name)} {of}" for name, of in types.items())
        definition = f"({columns}) {scratch.schema.merge_tree()}"
        table = scratch.create(f"input_{len(scratch.rows)}", definition)
        days: dict[str, set[str]] = {
            name: set() for name, of in types.items() if parse(of).temporal
        }

        def batches() -> Iterator[pa.RecordBatch]:
            for piece in rows:
                for name, ends in days.items():
                    found = pa.array(pc.min_max(piece[name]).values()).drop_null()
                    ends.update(text[:10] for text in found.cast(pa.string()).to_pylist())
                yield from piece.to_batches(BATCH_ROWS)

        scratch.send(table, batches(), types)
        scratch.schema.catch_up(table)
        scratch.require_whole(table)
        every = f"FROM {scratch.schema.sql(table)}"
        # A server of before mid-2026 clamps dates to the years 1900 to 2299, without a word.
        for name, ends in ((name, ends) for name, ends in days.items() if ends):
            first, last = (f"left(toString({end}({sql.name(name)})), 10)" for end in ("min", "max"))
            [kept] = scratch.schema.client.query(f"SELECT {first}, {last} {every}")
            if tuple(kept) != (min(ends), max(ends)):
                raise failure(
                    "DPONE_DATA_MISMATCH",
                    f"In {where}, the column {name} has dates that this ClickHouse cannot hold.",
                    "Correct the rows, or upgrade the server.",
                    stage="python",
                )
        return f"SELECT * {every}"

    def text_for_nothing(self, type: str) -> str | None:
        """NULL, or else the default of a type that cannot be NULL, as the server writes it."""
        if parse(type).name not in ("Array", "Map", "Tuple", "JSON"):
            return None
        return str(
            self.schema().value(f"SELECT toString(defaultValueOfTypeName({sql.literal(type)}))")
        )

    def close(self) -> None:
        if "_scratch" in vars(self):
            with suppress(DponeError):
                self._scratch.drop(*self._scratch.rows)


def _staged_type(column: DataColumn) -> str:
    """What travels as text is staged as text, and the step's SQL proves that it converts."""
    described = arrow_column(column)[1]
    if element := parse(column.type).element:
        return f"Array({_staged_type(column.model_copy(update={'type': element.text}))})"
    staged = parse("String" if described.unchecked else described.type or "")
    return staged.with_nulls(parse(column.type).nullable).text
