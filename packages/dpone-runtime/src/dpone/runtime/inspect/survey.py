"""Finds the tables that match a pattern, and how each can be loaded without losing a change."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import cast

from dpone.contracts.connectors import connector
from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.plan import ConnectionRef, TableSource
from dpone.runtime.clickhouse.types import parse
from dpone.runtime.extract.evolution import as_first_loaded
from dpone.runtime.sources import registry
from dpone.runtime.sources.log import LoggedTable, LogModule
from dpone.runtime.sources.sessions import Sessions
from dpone.runtime.sources.source import CatalogueTable, Column

# An estimate this low may stand for an empty table, so such a table is counted.
_COUNTED_BELOW = 10_000
# Below this, a whole read takes seconds, and no log or column is worth suggesting.
_TIME_CURSOR_FROM = 1_000_000
# Matched in lower case, against a name's letters alone.
_MODIFIED = re.compile(
    r"(row|record|sys|date|datetime|time|dt|ts)?(last)?(updated?|modified|modification|changed)"
    r"(at|on|when|date|time|datetime|timestamp|ts|dt|dttm)?(utc)?"
    r"|systemmodstamp|writedate|lastedited(at|on|when)"
)


@dataclass(frozen=True)
class Surveyed:
    """A `mirror` goes by its `cursor`, its log or row versions. `no_cursor` says why none will do.

    A table that is `unreadable` says why.
    """

    name: str
    columns: tuple[Column, ...] = ()
    key: tuple[str, ...] = ()
    rows: int | None = None
    mirror: bool = False
    cursor: str | None = None
    by_log: bool = False
    no_cursor: str | None = None
    inexact: str | None = None  # A value of `changes` that reads less, and may miss some.
    unreadable: str | None = None

    @property
    def unsupported(self) -> list[Column]:
        return [column for column in self.columns if column.type is None]


def survey(sessions: Sessions, ref: ConnectionRef, schema: str, pattern: str) -> Iterator[Surveyed]:
    """The pattern is a table's exact name, or a glob in any case."""
    tables = registry.database(ref, sessions.bindings).catalogue(schema)
    matching = [each for each in tables if each.table.name == pattern] or [
        each for each in tables if fnmatchcase(each.table.name.lower(), pattern.lower())
    ]
    if not matching:
        names = ", ".join([each.table.name for each in tables[:10]] + ["…"] * (len(tables) > 10))
        raise failure(
            "DPONE_SOURCE_TABLE_MISSING",
            f"No table in {schema} that connection {ref.name!r} may read matches {pattern}.",
            f"Use * for any characters and ? for one. The schema has: {names}"
            if tables
            else "Correct the schema's name, or grant SELECT to the connection's user.",
            stage="source",
            exit_code=Exit.LIVE,
        )
    chosen = {each.table.name for each in matching}
    for each in matching:
        if parents := chosen.intersection(each.parents):
            why = f"Its rows load with {min(parents)}, from which it inherits."
            yield Surveyed(each.table.name, unreadable=why)
            continue
        try:
            yield _surveyed(sessions, TableSource(connection=ref, table=each.table), each)
        except DponeError as error:
            if error.retryable or error.exit_code == Exit.SAFETY or ref in sessions.dead:
                raise
            yield Surveyed(each.table.name, unreadable=str(error))


def _surveyed(sessions: Sessions, source: TableSource, listed: CatalogueTable) -> Surveyed:
    name, rows = listed.table.name, listed.estimated_rows
    with sessions.reader(source) as reader:
        columns = tuple(map(as_first_loaded, reader.describe({})))
        if (rows or 0) < _COUNTED_BELOW:
            rows = reader.count(None)
        history = registry.history_of(reader)
        has_versions = history and listed.key and history.row_version(listed.key) is not None
    loaded = [column for column in columns if column.type]
    if not loaded or not name.strip():
        return Surveyed(name, unreadable="Its name is blank, or no column of it can be loaded.")
    sessions.try_reading(source, loaded)
    key = listed.key if set(listed.key) <= {column.name for column in loaded} else ()
    table, cursors = Surveyed(name, columns, key, rows), _modification_times(loaded)
    if not key:
        return replace(table, no_cursor="no primary key")
    version = next((each.name for each in loaded if each.source_type == "rowversion"), None)
    if has_versions or version:
        return replace(table, mirror=True, cursor=version)
    if (rows or 0) < _TIME_CURSOR_FROM:
        return replace(table, no_cursor="small, and has no row versions")
    misses = connector(source.connection.type).log_misses
    if (is_ready := _log_is_ready(sessions, source, key)) and not misses:
        return replace(table, mirror=True, by_log=True)
    if is_ready:
        return replace(table, mirror=True, inexact="log", no_cursor=f"the log misses {misses}")
    if len(cursors) > 1:
        return replace(table, no_cursor=f"{' or '.join(cursors)} may be the cursor")
    if not cursors:
        return replace(table, no_cursor="no modification time or rowversion")
    why = f"an update may leave {cursors[0]} as it was"
    return replace(table, mirror=True, cursor=cursors[0], inexact="cursor", no_cursor=why)


def _log_is_ready(sessions: Sessions, source: TableSource, key: tuple[str, ...]) -> bool:
    """Whether the source's log serves this table as it is, with nothing to set up."""
    if not connector(source.connection.type).change_log:
        return False
    database = registry.database(source.connection, sessions.bindings)
    wanted = LoggedTable("dpone", source.table, key)
    script = cast(LogModule, database.module).log_setup([wanted], database.endpoint)
    return not (script.statements or script.problems)


def _modification_times(columns: Sequence[Column]) -> list[str]:
    """Columns that move on every update. A creation time or an identity would miss updates."""
    return [
        column.name
        for column in columns
        if parse(column.type or "").family == "datetime"
        and _MODIFIED.fullmatch(re.sub(r"[\W_]", "", column.name.lower()))
    ]
