"""What a run knows of its targets' servers. It asks about many tables at once, and remembers."""

import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product

from dpone.contracts.plan import ConnectionRef, Target
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.client import Client
from dpone.runtime.clickhouse.schema import (
    FREE_BYTES,
    Schema,
    open_schema,
    require_disk_space,
    unsupported_topology,
)
from dpone.runtime.clickhouse.scratch import prefix_for
from dpone.runtime.clickhouse.server import Server, ask_server, normalize_types
from dpone.runtime.clickhouse.tables import TableInfo, describe_tables
from dpone.runtime.clickhouse.types import Type
from dpone.runtime.target import journal
from dpone.runtime.target.contents import Contents, read_contents
from dpone.runtime.target.journal import JOURNAL, Entry

_FRESH_SECONDS = 10
_BATCH_TABLES = 200
_NAME = r"(`(?:[^`\\]|\\.)*`|\w+)"
_FEEDS = re.compile(rf"CREATE MATERIALIZED VIEW [^(]*? TO {_NAME}\.{_NAME}")
_READS = re.compile(rf"\b(?:FROM|JOIN|IN) \(?{_NAME}\.{_NAME}")


@dataclass(frozen=True)
class Listing:
    """A target as it was a moment ago, with no lock held.

    It is `busy` if a run has tables beside it. `feeders` are the views that write into it, and it
    `has_readers` if any names it. `contents` are there if a look can use them. Its last load
    knew it as `loaded_as`.
    """

    info: TableInfo | None
    view: TableInfo | None  # In place of `info`, for a plain view that dpone made.
    feeders: tuple[str, ...]
    has_readers: bool
    busy: bool
    contents: Contents | None
    read_entry: Callable[[], Entry]
    loaded_as: str | None
    at: float = field(default_factory=time.monotonic)

    @cached_property
    def entry(self) -> Entry:
        return self.read_entry()


class Catalogue:
    """For one connection, and any number of threads. `targets` are those that will be asked for."""

    def __init__(self, targets: Iterable[Target] = (), *, looking: bool = False) -> None:
        self._coming = defaultdict[tuple[str, str], dict[str, None]](dict)
        for target in targets:
            self._coming[_place(target)][target.table.name] = None
        self._looking, self._lock = looking, threading.RLock()
        self._types: dict[str, Type] = {}
        self.forget()

    def forget(self) -> None:
        """For after a hook or an error, when anything may have changed."""
        with self._lock:
            self._listings: dict[tuple[str, str, str], Listing] = {}
            self._schemas: dict[tuple[str, bool], Schema] = {}
            self._state_tables: dict[str, dict[str, str]] = {}
            self._server: tuple[Server, float] | None = None
            self._sees_all: bool | None = None

    def server(self, client: Client) -> Server:
        """Its clock may be a little behind, and is never ahead."""
        with self._lock:
            if not self._server or time.monotonic() - self._server[1] > _FRESH_SECONDS:
                self._server = ask_server(client), time.monotonic()
            server, asked = self._server
            return replace(server, now=server.now + int(time.monotonic() - asked))

    def sees_every_table(self, client: Client) -> bool:
        with self._lock:
            if self._sees_all is None:
                asked = "CHECK GRANT SHOW TABLES ON *.*"
                self._sees_all = bool(client.endpoint.embedded or client.query(asked)[0][0])
            return self._sees_all

    def types(self, client: Client, texts: Collection[str]) -> dict[str, Type]:
        with self._lock:
            self._types |= normalize_types(client, set(texts) - self._types.keys())
            return {text: self._types[text] for text in texts}

    def schema(self, client: Client, name: str, *, create: bool = False) -> Schema:
        with self._lock:
            if (name, create) not in self._schemas:
                schema = open_schema(client, name, create=create)
                self._schemas[name, create] = self._schemas[name, False] = schema
            return replace(self._schemas[name, create], client=client)

    def state_tables(self, client: Client, name: str) -> dict[str, str]:
        """The engine of each of dpone's tables in that database."""
        with self._lock:
            if name not in self._state_tables:
                self._state_tables[name] = dict(
                    client.query(
                        "SELECT name, engine FROM system.tables WHERE startsWith(name, 'dpone_')"
                        f" AND database = {sql.literal(name)}"
                    )
                )
            return self._state_tables[name]

    def state(
        self, client: Client, name: str, table: str, definition: Callable[[Schema], str]
    ) -> Schema:
        """The state database, which has that table on return."""
        with self._lock:
            tables = self.state_tables(client, name)
            _require_replicated(self.schema(client, name), tables)
            if table not in tables:
                state = self.schema(client, name, create=True)
                require_disk_space(client, state.value(FREE_BYTES))
                state.create(table, definition(state), if_missing=True)
                tables[table] = "created"
            return self.schema(client, name)

    def listing(self, client: Client, target: Target, *, fresh: bool = False) -> Listing:
        place, name = _place(target), target.table.name
        with self._lock:
            self._coming[place].pop(name, None)
            known = self._listings.get((*place, name))
            if fresh or not known or time.monotonic() - known.at > _FRESH_SECONDS:
                names = [name, *([] if fresh else self._coming[place])][:_BATCH_TABLES]
                self._listings |= {(*place, n): v for n, v in self._list(client, target, names)}
            return self._listings[*place, name]

    def is_small(self, target: Target) -> bool:
        """Whether its last read is known to have been short."""
        known = self._listings.get((*_place(target), target.table.name))
        return bool(known and known.contents)

    def changing(self, target: Target) -> None:
        with self._lock:
            self._listings.pop((*_place(target), target.table.name), None)

    def _list(
        self, client: Client, target: Target, names: list[str]
    ) -> Iterable[tuple[str, Listing]]:
        schema, state = (self.schema(client, name) for name in _place(target))
        infos, entries, loaded_as = describe_tables(schema, names), {}, {}
        work_tables, views = schema.ask(
            f"SELECT name FROM system.tables WHERE database = {sql.literal(schema.name)}"
            " AND startsWith(name, '__dpone_')",
            "SELECT concat(database, '.', name), create_table_query FROM system.tables"
            " WHERE engine = 'MaterializedView'",
        )
        if infos and JOURNAL in self.state_tables(client, state.name):
            uuids = (info.uuid for info in infos.values())
            for uuid, text, label in client.query(journal.select_entries(state, *uuids)):
                entries[uuid], loaded_as[uuid] = text, label
        small = [n for n, info in infos.items() if '"fingerprint"' in entries.get(info.uuid, "")]
        contents = read_contents(schema, small) if small and self._looking else {}
        fed = [(view, found.groups()) for view, create in views if (found := _FEEDS.match(create))]
        read = {pair for _, create in views for pair in _READS.findall(create)}
        databases = schema.name, sql.name(schema.name)
        for name in names:
            info, prefix = infos.get(name), prefix_for(name)
            uuid, spellings = info.uuid if info else "", (name, sql.name(name))
            is_view = info and info.engine == "View" and uuid in entries
            yield (
                name,
                Listing(
                    None if is_view else info,
                    info if is_view else None,
                    tuple(
                        view
                        for view, (database, table) in fed
                        if database in databases and table in spellings
                    ),
                    bool(info and info.views) or not read.isdisjoint(product(databases, spellings)),
                    any(table.startswith(prefix) for (table,) in work_tables),
                    contents.get(name),
                    partial(journal.parse_entry, state, uuid, entries.get(uuid)),
                    loaded_as.get(uuid),
                ),
            )


class Catalogues(dict[ConnectionRef, Catalogue]):
    """One for each connection of these targets."""

    def __init__(self, targets: Iterable[Target], *, looking: bool = False) -> None:
        grouped = defaultdict(list)
        for target in targets:
            grouped[target.connection].append(target)
        super().__init__({ref: Catalogue(own, looking=looking) for ref, own in grouped.items()})

    def forget(self) -> None:
        for catalogue in self.values():
            catalogue.forget()


def _place(target: Target) -> tuple[str, str]:
    return target.table.schema_name, target.state_schema


def _require_replicated(state: Schema, engines: dict[str, str]) -> None:
    local = sorted(state.sql(name) for name, engine in engines.items() if engine == "MergeTree")
    if local and state.replicated:
        raise unsupported_topology(
            f"The state tables in {state.name} were made without `cluster`, so only this replica"
            " has them.",
            f"On this replica, run: DROP TABLE {', '.join(local)}. To keep them, set another"
            " sink.options.load_governance.audit.state_schema. The next run then reads everything.",
        )
