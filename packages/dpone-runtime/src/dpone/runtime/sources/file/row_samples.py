"""Samples of files' rows, as digests, and the search for those rows in other files."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.scratch import Scratch
from dpone.runtime.clickhouse.types import Type
from dpone.runtime.sources.changes import ROW_FILE

SAMPLE_ROWS = 10
_FILTER_COLUMNS = 10
_DIGEST = "__dpone__digest"
_SECONDS = {"date": "toInt32({}) * 86400", "datetime": "toDecimal128(toDateTime64({}, 6), 6)"}

Samples = Mapping[str, Sequence[str]]
"""Each file's digests. `3:A1F0` is of the first 3 columns, since the file fills no later one.

So a row is still known when it is written again with the columns that were added since.
"""
Holders = dict[str, list[str]]
"""For each sampled row that is found, the files that have it."""


@dataclass(frozen=True)
class FileRows:
    """A `table` that names each row's file, after its `owner`. Rows compare by these `columns`.

    They are in the target's order, and one that this table lacks has no type.
    """

    scratch: Scratch
    table: str
    columns: Mapping[str, Type | None]
    owner: str

    def counts(self) -> dict[str | None, int]:
        return dict(
            self.scratch.schema.client.query(
                f"SELECT {ROW_FILE}, count() FROM {self._sql} GROUP BY 1"
            )
        )

    def sample(self, files: Sequence[str]) -> Samples:
        """The least digests of each file that has rows, which are as good as random ones."""
        if not (files and self.columns):
            return {}
        least = f"arrayDistinct(groupArraySorted({SAMPLE_ROWS})(arraySum({self._terms})))"
        width = f"greatest(max(arrayLastIndex(term -> term != 0, {self._terms})), 1)"
        found = self.scratch.schema.client.query(
            f"SELECT {ROW_FILE}, {width}, arrayMap(digest -> hex(digest), {least})"
            f" FROM {self._sql} WHERE {self._of(files)} GROUP BY 1"
        )
        return {
            name.removeprefix(self.owner): [f"{width}:{digest}" for digest in digests]
            for name, width, digests in found
        }

    def holders(self, digests: Collection[str], among: str = "1") -> Holders:
        found = self.scratch.schema.client.query(
            f"SELECT {_DIGEST}, groupUniqArray({ROW_FILE}) FROM {self._matching(digests, among)}"
            " GROUP BY 1"
        )
        return {digest: [n.removeprefix(self.owner) for n in names] for digest, names in found}

    def holders_like(
        self, digests: Collection[str], origin: "FileRows", files: Sequence[str] | None = None
    ) -> Holders:
        """For a table that may be far larger than the `files` of the `origin` that have the rows.

        Their values in a few columns rule out most rows, before any digest is computed.
        """
        if not digests:
            return {}
        shared = [*self.columns.items()][: min(_widths(digests))]
        plain = [n for n, of in shared if of and of.family != "composite"]
        plain = [n for n in plain if origin.columns[n] == self.columns[n]]
        names = [sql.name(name) for name in plain[:_FILTER_COLUMNS]]
        sampled = origin._matching(digests, origin._of(files) if files else "1")
        select = f"SELECT DISTINCT {', '.join([ROW_FILE, *names])} FROM {sampled}"
        table = self.scratch.select_into(f"sampled_{len(self.scratch.rows)}", [select])
        values = self.scratch.schema.sql(table)
        alike = (f"({name} IS NULL OR {name} IN (SELECT {name} FROM {values}))" for name in names)
        owned = f"startsWith({ROW_FILE}, {sql.literal(self.owner)})"
        return self.holders(digests, " AND ".join([*alike, owned]))

    def value(self, column: str) -> str:
        """The SQL for its values. A date or a time is in seconds."""
        of = self.columns[column]
        return _SECONDS.get(of.family, "{}").format(sql.name(column)) if of else "NULL"

    def select(self, values: Sequence[str], files: Sequence[str]) -> str:
        return f"SELECT {', '.join(values)} FROM {self._sql} WHERE {self._of(files)}"

    @property
    def _terms(self) -> str:
        """A number for each column: 0 for NULL, and else one that stays when the column widens."""
        terms = [
            f"ifNull(cityHash64({sql.literal(name)}, toString({self.value(name)})), 0)"
            for name in self.columns
        ]
        return f"CAST([{', '.join(terms)}], 'Array(UInt64)')"

    def _of(self, files: Sequence[str]) -> str:
        return self.scratch.is_among(ROW_FILE, [self.owner + name for name in files])

    def _matching(self, digests: Collection[str], among: str) -> str:
        """What follows FROM, for the sampled rows and their `_DIGEST`."""
        width = "__dpone__width"
        total = f"hex(arraySum(arraySlice({self._terms}, 1, {width})))"
        own = f"arrayMap({width} -> concat({width}, ':', {total}), {_widths(digests)})"
        is_sampled = self.scratch.is_among(_DIGEST, sorted(digests))
        return f"{self._sql} ARRAY JOIN {own} AS {_DIGEST} PREWHERE {among} WHERE {is_sampled}"

    @property
    def _sql(self) -> str:
        return self.scratch.schema.sql(self.table)


def digests_of(*samples: Samples) -> set[str]:
    return {digest for each in samples for sample in each.values() for digest in sample}


def _widths(digests: Collection[str]) -> list[int]:
    texts = {digest.rpartition(":")[0] for digest in digests}
    return sorted(map(int, texts - {""})) or [1]
