"""Drops what a swap or a dead run leaves behind, and never a row that someone else wrote."""

import re
import secrets
import time
from collections.abc import Iterable, Sequence

from dpone.contracts.errors import Exit, failure
from dpone.contracts.plan import Table
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.clickhouse.scratch import Scratch
from dpone.runtime.clickhouse.server import clock
from dpone.runtime.clickhouse.tables import uuid_of
from dpone.runtime.interrupts import POLL_SECONDS
from dpone.runtime.publish.swap import CANDIDATE, fence, require_same_on_replicas
from dpone.runtime.target.contents import read_contents
from dpone.runtime.target.journal import TableVersion, forget, read_entry

_GRACE_POLLS = 20
_READS = ("Select", "Show", "Describe", "Explain", "Exists", "Backup", "Check")
_WRITES_OWN_TABLE = re.compile(r"[A-Z ]+`[^`]*`\.`(__)?dpone_")


def clear(scratch: Scratch, state: Schema, tables: Iterable[str]) -> tuple[TableVersion, ...]:
    """Drop these work tables. Returns the target's old versions that must wait for a later run."""
    schema, lingering = scratch.schema, []
    names = [fence(scratch, t) if t.endswith(f"_{CANDIDATE}") else t for t in tables]
    retired = [name for name in names if name.endswith("_retired")]
    # A stalled run may still have a statement that holds one of its tables.
    alone = bool(schema.client.endpoint.embedded) or all(scratch.token in name for name in names)
    schema.drop(*(name for name in names if name not in retired), wait=alone)
    for name in retired:
        require_same_on_replicas(scratch, state, name)
        entry, uuid = (
            read_entry(state, uuid_of(schema, scratch.target) or ""),
            uuid_of(schema, name),
        )
        old = next((v for v in (entry.replaced, *entry.lingering) if v and v.uuid == uuid), None)
        if uuid and not entry.sequence:
            forget(state, uuid)  # A first load that was never published must not count as dropped.
        if old is None:
            schema.drop(name, wait=bool(schema.client.endpoint.embedded))
        elif not drop_old_version(scratch, name, old):
            lingering.append(old)
    return tuple(lingering)


def own_tables(scratch: Scratch) -> list[str]:
    found = scratch.schema.client.query(
        f"SELECT name FROM system.tables WHERE database = {sql.literal(scratch.schema.name)}"
        f" AND startsWith(name, {sql.literal(scratch.name(''))})"
    )
    return [name for (name,) in found]


def drop_old_version(
    scratch: Scratch, name: str, replaced: TableVersion, *others: str, fed_by: Sequence[str] = ()
) -> bool:
    """False if it must stay, since an insert that began before the swap lands in the old table.

    The `others` are work tables, which go in any case. Views pass on what is inserted into the
    tables `fed_by`.
    """
    schema, swapped = scratch.schema, re.search(r"_(\d{10})_retired$", name)
    swapped_by = swapped[1] if swapped else None
    running = _running_since(schema, swapped_by)
    writes = _writes_to(scratch, running, fed_by)
    for _ in range(_GRACE_POLLS if writes and not swapped else 0):
        time.sleep(POLL_SECONDS)
        if not (writes := writes & _writes_to(scratch, _running_since(schema, None), fed_by)):
            break
    schema.catch_up(name)
    contents = read_contents(schema, [name]).get(name)
    if contents and (contents.counters.grew_since(replaced.marks) or contents.detached):
        kept = f"{scratch.target[:100]}__before_{scratch.token}"
        schema.rename(name, kept)
        raise failure(
            "DPONE_LATE_WRITE",
            f"Something else wrote to {schema.table(scratch.target)} just as it was swapped."
            f" The load is published; that write is in {schema.table(kept)}.",
            "Copy over what you need from that table, and drop it.",
            stage="clean",
            exit_code=Exit.SAFETY,
        )
    # Any query may be reading the table, through a view. The server then drops it afterwards.
    schema.drop(*others, *([] if writes else [name]), wait=not running)
    if writes and not swapped:
        now = clock(schema.client)
        schema.rename(name, f"{scratch.prefix}{secrets.token_hex(4)}_{now}_retired")
    return not writes


def reload_dictionaries(schema: Schema, target: str) -> None:
    for database, name in schema.client.query(
        "SELECT d, t FROM system.tables ARRAY JOIN loading_dependent_database AS d,"
        f" loading_dependent_table AS t WHERE {schema.holding(target, 'name')}"
        " AND (d, t) IN (SELECT database, name FROM system.tables WHERE engine = 'Dictionary')"
    ):
        schema.reload_dictionary(Table(schema_name=database, name=name))


def _running_since(schema: Schema, unix_time: str | None) -> list[tuple[str, ...]]:
    """The ID, kind and text of each other query that began by that time, or by now."""
    began = f" AND toUnixTimestamp(now()) - elapsed <= {unix_time} + 1" if unix_time else ""
    return schema.client.query(
        "SELECT query_id, query_kind, toValidUTF8(left(query, 10000))"
        f" FROM {schema.on_every_replica('processes')}"
        f" WHERE NOT (query_kind = 'Select' AND query LIKE '%query_kind%'){began}"
    )


def _writes_to(scratch: Scratch, queries: list[tuple[str, ...]], fed_by: Sequence[str]) -> set[str]:
    """The IDs of the writes that name the target, or a table that passes rows on to it."""
    writes = {
        query_id: text
        for query_id, kind, text in queries
        if kind not in _READS and not _WRITES_OWN_TABLE.match(text)
    }
    if not writes:
        return set()
    proxies = scratch.schema.client.query(
        "SELECT name FROM system.tables WHERE engine IN ('Distributed', 'Buffer', 'Alias')"
        f" AND position(engine_full, {sql.literal(_longest_word(scratch.target))}) > 0"
    )
    words = "|".join(map(_longest_word, [scratch.target, *fed_by, *(name for (name,) in proxies)]))
    return {query_id for query_id, text in writes.items() if re.search(rf"\b({words})\b", text)}


def _longest_word(name: str) -> str:
    """The part of a name that reads the same however the name is quoted."""
    return str(max(re.findall(r"\w+", name), key=len, default=""))
