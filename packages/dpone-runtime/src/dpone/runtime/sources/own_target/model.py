"""Asks the server what SQL makes of its empty target: which columns, and whether any rows."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.plan import Target
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.client import ClickHouseError
from dpone.runtime.clickhouse.server import one_line
from dpone.runtime.clickhouse.tables import TableInfo
from dpone.runtime.clickhouse.types import parse
from dpone.runtime.sources.clickhouse import ClickHouseReader
from dpone.runtime.sources.joined_names import plain_names
from dpone.runtime.sources.own_target.outline import Span
from dpone.runtime.sources.own_target.reads import Reads
from dpone.runtime.sources.own_target.stand_in import UNKNOWN, emptying

Columns = Mapping[str, str]

_PARTIAL = "DPONE_OWN_TARGET_PARTIAL"
_MATCH = (
    "Write its condition so that it holds where the target has no match: use a LEFT JOIN, and"
    " `… OR old.x IS NULL` or coalesce. If no row is due yet,"
)


@dataclass(frozen=True)
class SelfReadingSql:
    """A source whose `query` or `predicate` reads its `target`."""

    reader: ClickHouseReader
    target: Target
    query: Reads
    predicate: Reads

    def emptied(self, columns: Columns) -> ClickHouseReader:
        """Its reader, with an empty table of these columns in the target's place."""
        query, predicate = (
            each.places and sql.replaced(each.text, emptying(each, columns))
            for each in (self.query, self.predicate)
        )
        changes = {"sql": query} if query else {}
        changes |= {"predicate": predicate.removeprefix("WHERE ")} if predicate else {}
        return replace(self.reader, source=self.reader.source.model_copy(update=changes))

    def require_no_false_deletes(self) -> None:
        strategy = self.target.strategy
        skips = self.query.skips_loaded_rows or self.predicate.skips_loaded_rows
        if skips and (strategy.delete_missing or strategy.mode == "full_refresh"):
            key = "delete_missing" if strategy.delete_missing else strategy.mode
            raise failure(
                _PARTIAL,
                f"The SQL leaves out rows that {self.target.table} has already, which {key} would"
                " then remove.",
                "Merge or append without delete_missing, or remove the condition on the target.",
                stage="source",
                exit_code=Exit.SAFETY,
            )

    def require_first_rows(self, columns: Columns) -> None:
        """SQL that needs rows in its target to give any would stay green, and empty, for ever."""
        query, table = self.query, self.target.table
        if not (query.doubtful or self.predicate.doubtful):
            return
        if not self._gives_rows(self.emptied(columns).select("1", None)):
            others = (each for _, each in self.reader.source.tables if each != table)
            read = " UNION ALL ".join(f"SELECT 1 FROM {sql.table(each)}" for each in others)
            if self.target.strategy.allow_empty or (read and not self._gives_rows(read)):
                return
            message = (
                f"The SQL reads its own target {table}, and gives no rows while that is empty,"
                " so it may never give any."
            )
            raise failure(_PARTIAL, message, f"{_MATCH} run again when one is.", stage="source")

        def gives_rows(branch: Span) -> bool:
            return self._gives_rows(query.alone(branch, emptying(query, columns)))

        # Once the other branches have filled the target, no run would look at this again.
        for branch, complements in query.doubtful_branches():
            if not any(map(gives_rows, (branch, *complements))):
                message = (
                    f"The SELECT at line {query.line(branch)} of the SQL reads its own target"
                    f" {table}, and gives no rows while that is empty, so it may never give any."
                )
                fix = f"{_MATCH} leave that branch of the UNION out until one is."
                raise failure(_PARTIAL, message, fix, stage="source")

    def _gives_rows(self, select: str) -> bool:
        try:
            return bool(self.reader.client.query(f"SELECT 1 FROM ({select}\n) LIMIT 1"))
        except ClickHouseError as error:
            if error.exit_code != Exit.INVALID:
                raise
            return True  # The load meets the same fault, and explains it.

    def target_columns(self, info: TableInfo | None) -> Columns:
        """Those of the table, or else the query's, which depend on the target's in turn."""
        if info:
            return {name: column.type.text for name, column in info.columns.items()}
        if not (self.query.needs_columns or self.predicate.needs_columns):
            return {}
        causes = []
        for guess in self._guesses():
            try:
                found = self._result(_without_nulls(self._result(guess)))
                if unknown := [name for name, of in found.items() if "Nothing" in of]:
                    raise self._undecided(f"the type of {unknown[0]} depends on the target's")
                return self._declared(self._result(_without_nulls(found)))
            except ClickHouseError as error:
                if error.exit_code != Exit.INVALID:
                    raise
                causes.append(str(error).rstrip("."))
        raise self._undecided(causes[0])

    def _guesses(self) -> Iterator[Columns]:
        """Any name in the SQL, of no type yet. For `SELECT *`, another branch of its UNION."""
        query = self.query
        yield dict.fromkeys(sorted(query.names | self.predicate.names), UNKNOWN)
        for branch in (each for union in query.unions() for each in union):
            if not query.places_behind(branch):
                with suppress(ClickHouseError):
                    yield self._types(query.alone(branch, []))

    def _declared(self, columns: Columns) -> Columns:
        return {name: self.target.column_types.get(name, of) for name, of in columns.items()}

    def _result(self, columns: Columns) -> Columns:
        return self._types(self.emptied(self._declared(columns)).select("*", None))

    def _types(self, select: str) -> Columns:
        """Without the table's name that a join may put in front of a column's."""
        described = self.reader.client.query(f"DESCRIBE ({select}\n)")
        types = {name: one_line(of) for name, of, *_ in described}
        plain = plain_names(select, list(types), lambda _: False)
        return {plain.get(name, name): of for name, of in types.items()}

    def _undecided(self, cause: str) -> DponeError:
        return failure(
            "DPONE_OWN_TARGET_UNKNOWN",
            f"The SQL reads its own target {self.target.table}, which does not exist yet, and does"
            f" not run on an empty one: {cause}.",
            "Correct the SQL. Or list the columns that it reads of the target, and give their types"
            " under sink.options.column_types.",
            stage="source",
        )


def _without_nulls(types: Columns) -> Columns:
    """Some came from the guess alone. The next pass brings back the others."""
    return {
        name: UNKNOWN if "Nothing" in of else parse(of).with_nulls(False).text
        for name, of in types.items()
    }
