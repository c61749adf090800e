"""Samples of files' rows, as digests, and the search for those rows in other files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.scratch import Scratch
from dpone.runtime.clickhouse.types import Type
from dpone.runtime.sources.changes import ROW_FILE

SAMPLE_ROWS = 10
_FILTER_COLUMNS = 10
_SECONDS = {"date": "toInt32({}) * 86400", "datetime": "toDecimal128(toDateTime64({}, 6), 6)"}

Samples = Mapping[str, Sequence[str]]
"""Each file's digests."""
Holders = dict[str, list[str]]
"""For each sampled row that is found, the files that have it."""


@dataclass(frozen=True)
class FileRows:
    """A `table` that names each row's file, after its `owner`. Rows compare by these `columns`."""

    scratch: Scratch
    table: str
    columns: Mapping[str, Type]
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
        least = f"arrayDistinct(groupArraySorted({SAMPLE_ROWS})({self._digest}))"
        found = self.scratch.schema.client.query(
            f"SELECT {ROW_FILE}, arrayMap(digest -> hex(digest), {least}) FROM {self._sql}"
            f" WHERE {self._of(files)} GROUP BY 1"
        )
        return {name.removeprefix(self.owner): digests for name, digests in found}

    def holders(self, samples: Samples, among: str = "1") -> Holders:
        found = self.scratch.schema.client.query(
            f"SELECT hex({self._digest}), groupUniqArray({ROW_FILE}) FROM {self._sql}"
            f" PREWHERE {among} WHERE {self._in(samples)} GROUP BY 1"
        )
        return {digest: [n.removeprefix(self.owner) for n in names] for digest, names in found}

    def holders_among(self, files: Sequence[str], samples: Samples) -> Holders:
        """For samples of this same table, in `files` that may be far larger than the sampled ones.

        The values of a few columns rule out most rows, before any digest is computed.
        """
        if not (files and samples):
            return {}
        plain = [n for n, of in self.columns.items() if of.family != "composite"]
        names = [sql.name(name) for name in plain[:_FILTER_COLUMNS]]
        select = (
            f"SELECT DISTINCT {', '.join([ROW_FILE, *names])} FROM {self._sql}"
            f" PREWHERE {self._of([*samples])} WHERE {self._in(samples)}"
        )
        values = self.scratch.schema.sql(self.scratch.select_into("sampled", [select]))
        alike = (f"({name} IS NULL OR {name} IN (SELECT {name} FROM {values}))" for name in names)
        return self.holders(samples, " AND ".join([self._of(files), *alike]))

    @property
    def _digest(self) -> str:
        """It stays the same when a column widens, and when the row gains a column with NULL."""
        terms = ["toUInt64(0)"]
        for name, of in self.columns.items():
            value = _SECONDS.get(of.family, "{}").format(sql.name(name))
            terms.append(f"ifNull(cityHash64({sql.literal(name)}, toString({value})), 0)")
        return f"arraySum([{', '.join(terms)}])"

    def _of(self, files: Sequence[str]) -> str:
        return self.scratch.is_among(ROW_FILE, [self.owner + name for name in files])

    def _in(self, samples: Samples) -> str:
        digests = sorted({digest for sample in samples.values() for digest in sample})
        return self.scratch.is_among(f"hex({self._digest})", digests)

    @property
    def _sql(self) -> str:
        return self.scratch.schema.sql(self.table)
