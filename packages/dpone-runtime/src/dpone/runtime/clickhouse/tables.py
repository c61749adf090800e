"""An existing table, as the system tables describe it."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from dpone.contracts.design import listed, names_in
from dpone.contracts.lexer import tokenize
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.clickhouse.types import Type, parse

_QUOTED = re.compile(r"'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`")


@dataclass(frozen=True)
class TableColumn:
    type: Type
    default_kind: str
    default: str
    partitions: bool

    @property
    def computed(self) -> bool:
        return self.default_kind not in ("", "DEFAULT")


@dataclass(frozen=True)
class TableInfo:
    """`views` are the materialized views that read it. A dictionary is among its dependents."""

    name: str
    uuid: str
    engine: str
    engine_full: str
    definition: str
    sorting_key: str
    partition_key: str
    columns: dict[str, TableColumn]
    views: tuple[str, ...] = ()
    has_dependents: bool = False

    @property
    def family(self) -> str:
        return self.engine.removeprefix("Replicated").removeprefix("Shared")

    @property
    def expires_rows(self) -> bool:
        return " TTL " in _QUOTED.sub("", self.definition)

    @property
    def keeps_every_row(self) -> bool:
        return self.family == "MergeTree" and not self.expires_rows

    @property
    def has_projections(self) -> bool:
        return " PROJECTION " in _QUOTED.sub("", self.definition)

    @property
    def partition_id(self) -> str:
        """A row's partition, in SQL. A column of the virtual one's name would hide it."""
        return "splitByChar('_', _part)[1]" if "_partition_id" in self.columns else "_partition_id"

    def within(self, partitions: Sequence[str]) -> str:
        return f"{self.partition_id} IN ({sql.literals(partitions)})" if partitions else "0"

    @property
    def sorted_by(self) -> list[str]:
        """The sort key's columns and expressions. Newer servers keep the brackets of `(id)`."""
        items = ([t for t in item if t.word not in ("(", ")")] for item in listed(self.sorting_key))
        return [" ".join(token.value for token in item) for item in items]

    def is_in_key(self, column: str) -> bool:
        return column in names_in(self.sorting_key, self.partition_key)

    def is_referenced(self, column: str) -> bool:
        """Whether a key, an index, a TTL or another column may use this one."""
        return self._mentions[column] > 1

    @cached_property
    def _mentions(self) -> Counter[str | None]:
        return Counter(token.name for token in tokenize(self.definition, "clickhouse"))


def describe_tables(schema: Schema, names: Collection[str]) -> dict[str, TableInfo]:
    """Those of the tables that exist."""
    database, listed = f"database = {sql.literal(schema.name)}", sql.literals(names)
    tables, rows = schema.ask(
        "SELECT name, toString(uuid), engine, engine_full, create_table_query, sorting_key,"
        " partition_key, arrayZip(dependencies_database, dependencies_table),"
        " arrayZip(loading_dependent_database, loading_dependent_table)"
        f" FROM system.tables WHERE {database} AND name IN ({listed})",
        "SELECT table, position, name, type, default_kind, default_expression, is_in_partition_key"
        f" FROM system.columns WHERE {database} AND table IN ({listed})",
    )
    columns = defaultdict[str, dict[str, TableColumn]](dict)
    for table, _, name, of, kind, default, partitions in sorted(rows):
        columns[table][name] = TableColumn(parse(of), kind, default, bool(partitions))
    found = {}
    for name, uuid, engine, engine_full, create, order_by, partition_by, views, users in tables:
        facts = uuid, engine, engine_full, definition_in(create), order_by, partition_by
        found[name] = TableInfo(
            name, *facts, columns[name], tuple(map(".".join, views)), bool(users)
        )
    return found


def definition_in(create: str) -> str:
    """What follows the table's name, which a swap changes."""
    return create[_QUOTED.sub(lambda quoted: "_" * len(quoted[0]), create).find("(") :]


def partitions_of(schema: Schema, name: str) -> tuple[str, ...]:
    """The IDs of the partitions that hold rows, in a table whose replicas have caught up."""
    here = f"{schema.holding(name)} AND active AND rows > 0"
    found = schema.client.query(f"SELECT DISTINCT partition_id FROM system.parts WHERE {here}")
    return tuple(sorted(each for (each,) in found if not each.startswith("patch-")))


def wiped_columns(schema: Schema, name: str) -> list[str]:
    """The columns that have a TTL of their own."""
    described = schema.client.query(f"DESCRIBE TABLE {schema.sql(name)}")
    return [column for column, *_, ttl in described if ttl]


def uuid_of(schema: Schema, name: str) -> str | None:
    found = schema.client.query(
        f"SELECT toString(uuid) FROM system.tables WHERE {schema.holding(name, 'name')}"
    )
    return str(found[0][0]) if found else None
