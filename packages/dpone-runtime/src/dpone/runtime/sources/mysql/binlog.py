"""One pass over the binary log, for all that is watched. What it cannot read, it notes."""

import json
import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

import pymysql

from dpone.runtime.sources.key_store import EVERY_TABLE, Logged
from dpone.runtime.sources.mysql import events, row_images
from dpone.runtime.sources.mysql.errors import classified, number
from dpone.runtime.sources.mysql.positions import Position
from dpone.runtime.sources.mysql.session import MySqlSession
from dpone.runtime.sources.mysql.watches import Watch

_COMPRESSED = (40, *range(165, 172))  # Event types.
_PURGED = 1236

# A statement's start: comments, or the opening of one that the server runs.
_LEAD = r"(?is)(?:\s|/\*M?!\d*|/\*.*?\*/|(?:#|--\s)[^\n]*)*+"
_CHANGES_NO_ROW = re.compile(
    _LEAD + r"(COMMIT|ROLLBACK|SAVEPOINT|XA (START|END|ROLLBACK)|ANALYZE\s+(LOCAL\s+)?TABLE"
    r"|FLUSH|GRANT|REVOKE|SET\s+(PASSWORD|DEFAULT\s+ROLE)|$"
    r"|(INSERT INTO|DELETE FROM) mysql\.rds_)"  # Amazon's heartbeat is logged as a statement.
)
# The SELECT of a CREATE TABLE can call a function that writes anywhere.
_CHANGES_WHAT_IT_NAMES = re.compile(
    _LEAD + r"(ALTER|DROP|RENAME|TRUNCATE|OPTIMIZE|REPAIR"
    r"|CREATE(?!(\s+(OR|REPLACE|TEMPORARY))*\s+TABLE\b.*\bSELECT\b))\b"
)
_COLUMN_NUMBERS = """
SELECT LOWER(COLUMN_NAME), ORDINAL_POSITION - 1 FROM information_schema.COLUMNS
WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s
"""


def changes(
    session: MySqlSession, watches: Iterable[Watch], start: Position, end: Position
) -> Iterator[Logged]:
    """What changed between two positions. Ends only once the log is read that far, or raises."""
    reading = _Pass(session, watches)
    with classified(session.endpoint):
        try:
            yield from reading.take(events.events(session, reading.watching, start, end))
        except pymysql.Error as error:
            if number(error) != _PURGED:
                raise
            yield Logged.gap(end.version - 1, "a part of the binary log is purged or unreadable")
        except (LookupError, ValueError, struct.error) as error:
            why = f"a part of the binary log cannot be decoded ({type(error).__name__})"
            yield Logged(EVERY_TABLE, end.version - 1, note=why)
    yield from (Logged(name, version, note=why) for (name, why), version in reading.notes.items())


class _Pass:
    """`notes` has the last version at which a watch met each thing that gives no keys."""

    def __init__(self, session: MySqlSession, watches: Iterable[Watch]) -> None:
        self.notes: dict[tuple[str, str], int] = {}
        self._session, self._columns = session, cache(self._find_columns)
        self.watching = cache(self._find_watches)
        self._watches: dict[tuple[str, str], dict[str, Watch]] = defaultdict(dict)
        self._fold = str.lower if session.rows("SELECT @@lower_case_table_names")[0][0] else str
        for watch in watches:
            self._watches[self._fold(watch.schema), self._fold(watch.table)][watch.name] = watch

    def _find_watches(self, table: tuple[str, str]) -> dict[str, Watch]:
        return self._watches.get((self._fold(table[0]), self._fold(table[1])), {})

    def take(self, stream: Iterable[tuple[int, events.Event]]) -> Iterator[Logged]:
        for version, event in stream:
            if isinstance(event, tuple):
                for name, watch in self.watching(event[1]).items():
                    try:
                        keys = self._keys(event, watch)
                    except (LookupError, ValueError) as error:
                        self.notes[name, _reason(error, watch)] = version
                    else:
                        for key in keys:
                            yield Logged(name, version, key)
            elif isinstance(event, str):
                self.notes |= dict.fromkeys(self._affected(event), version)
            else:
                what = "a compressed event" if event in _COMPRESSED else f"an event of type {event}"
                self.notes[EVERY_TABLE, f"the binary log has {what}, which gives no keys"] = version

    def _affected(self, statement: str) -> Iterator[tuple[str, str]]:
        if _CHANGES_NO_ROW.match(statement):
            return
        if statement.startswith("XA COMMIT"):
            yield EVERY_TABLE, "an XA transaction committed, apart from its rows in the binary log"
        elif not _CHANGES_WHAT_IT_NAMES.match(statement):
            # Through a trigger or a function, it may have changed any table.
            yield EVERY_TABLE, "a session logged a statement and not its rows"
        else:
            for (_, table), watches in self._watches.items():
                # Any other name may be escaped, or in the client's own character set.
                plain = re.fullmatch(r"[\w $-]+", table, re.ASCII)
                if not plain or re.search(rf"(?i)(?<!\w){re.escape(table)}(?!\w)", statement):
                    yield from ((name, f"DDL may have changed {table}") for name in watches)

    def _keys(self, rows: events.Rows, watch: Watch) -> list[str]:
        """Raises where there are none to give, which on a parent table is at any cascade."""
        (kind, _, widths, body), what = rows, watch.what
        if what == "deletes":
            if kind in events.DELETES:
                raise ValueError
            return []
        if what == "updates" and kind in (*events.INSERTS, *events.DELETES):
            return []
        if kind == events.PARTIAL_UPDATE:
            raise ValueError("the log has partial updates of JSON")
        if not widths:
            raise ValueError("a column is of an unknown type")
        numbers, as_json = self._columns(watch)
        found = row_images.images(body, widths, numbers, pairs=(pairs := kind in events.UPDATES))
        if pairs:
            afters, found = found[1::2], found[::2]
            # An update may log only the columns that it set.
            if afters != found:
                moved = [a | b for a, b in zip(found, afters, strict=True) if a | b != a]
                if moved and what == "updates":
                    raise ValueError
                found += moved
        if what != "keys":
            return []
        if len(numbers) == 1:
            return [as_json % (image[numbers[0]] or b"").hex() for image in found]
        return [as_json % tuple([(image[at] or b"").hex() for at in numbers]) for image in found]

    def _find_columns(self, watch: Watch) -> tuple[tuple[int, ...], str]:
        """Their numbers, and a key's JSON with a %s for each value.

        As the table is now. If it was otherwise, the log also has the DDL that changed it.
        """
        found: dict[str, int] = dict(self._session.rows(_COLUMN_NUMBERS, watch.schema, watch.table))
        as_json = json.dumps({name.replace("%", "%%"): "%s" for name in watch.columns})
        return tuple(int(found[name.lower()]) for name in watch.columns), as_json


def _reason(error: Exception, watch: Watch) -> str:
    if watch.what != "keys":
        return f"a change of {watch.table} may have cascaded, which the binary log does not show"
    cause = "a column of the key is missing" if isinstance(error, LookupError) else error
    return f"the binary log's rows of {watch.table} give no keys: {cause}"
