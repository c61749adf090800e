"""What must be watched in the binary log so that no change of a table is missed.

That is the table's keys, and the changes of other tables that cascade into it. InnoDB applies a
foreign key's cascade below the log, which therefore shows only the parent's change.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from dpone.contracts.plan import Table
from dpone.runtime.sources.mysql.session import MySqlSession

_DELETE_CASCADE, _DELETE_SET_NULL, _ON_UPDATE = 1, 2, 4 | 8
# MariaDB gives each part of `database/table` as its file is named.
_FROM_FILE_NAME = "CONVERT(CONVERT(CAST({} AS BINARY) USING filename) USING utf8mb4)"


class Watch(NamedTuple):
    """The `keys` in these columns, any `deletes`, or any `updates` of these columns."""

    what: Literal["keys", "deletes", "updates"]
    schema: str
    table: str
    columns: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return json.dumps(self, ensure_ascii=False)

    @classmethod
    def named(cls, name: str) -> "Watch":
        what, schema, table, columns = json.loads(name)
        return cls(what, schema, table, tuple(columns))


class _ForeignKey(NamedTuple):
    actions: int
    columns: frozenset[str]
    deletes: Watch
    updates: Watch


def watches(session: MySqlSession, table: Table, key: Sequence[str]) -> list[Watch]:
    foreign_keys = _foreign_keys(session)
    found = [Watch("keys", table.schema_name, table.name, tuple(key))]
    for watch in found:  # Each one found may itself be caused by a cascade.
        for each in foreign_keys[watch.schema.lower(), watch.table.lower()]:
            causes = 0
            if watch.what != "updates":
                causes |= _DELETE_CASCADE
            if watch.what == "keys" or each.columns & {name.lower() for name in watch.columns}:
                causes |= _DELETE_SET_NULL | _ON_UPDATE
            acts = each.actions & causes
            needed = {each.deletes: acts & ~_ON_UPDATE, each.updates: acts & _ON_UPDATE}
            found += [other for other, due in needed.items() if due and other not in found]
    return found


def _foreign_keys(session: MySqlSession) -> dict[tuple[str, str], list[_ForeignKey]]:
    """By their table. InnoDB's own lists are whole even where the user has no right on a table."""
    listing = f"information_schema.INNODB{'_SYS' * session.is_mariadb}_FOREIGN"
    part = _FROM_FILE_NAME if session.is_mariadb else "{}"
    names = ", ".join(
        part.format(each)
        for path in ("FOR_NAME", "REF_NAME")
        for each in (f"SUBSTRING_INDEX({path}, '/', 1)", f"SUBSTR({path}, INSTR({path}, '/') + 1)")
    )
    acting = session.rows(f"SELECT ID, TYPE, {names} FROM {listing} WHERE TYPE & 15")
    pairs, found = defaultdict(list), defaultdict(list)
    select = f"SELECT ID, FOR_COL_NAME, REF_COL_NAME FROM {listing}_COLS ORDER BY POS"
    for name, *pair in session.rows(select) if acting else ():
        pairs[name].append(pair)
    for name, actions, schema, table, *parent in acting:
        found[schema.lower(), table.lower()].append(
            _ForeignKey(
                actions,
                frozenset(ours.lower() for ours, _ in pairs[name]),
                Watch("deletes", parent[0], parent[1]),
                Watch("updates", parent[0], parent[1], tuple(theirs for _, theirs in pairs[name])),
            )
        )
    return found
