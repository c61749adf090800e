"""What tables hold, and how to tell that something has written to one."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from dpone.contracts.model import Model, canonical_json, sha256
from dpone.runtime.clickhouse import errors, sql
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.clickhouse.tables import TableInfo, definition_in

# The server sets such parts aside only when other parts hold the same rows.
_SPARE = "^(ignored|deleting|tmp-fetch|(merge|mutate)-not-byte-identical)$"
_DELETES = r"\(?(DELETE|UPDATE _row_exists)(?!.*__dpone_[0-9a-f]{12}_)"
_PART_TOTALS = (
    "max(max_block_number)",
    "sum(rows)",
    "sum(data_uncompressed_bytes)",
    "max(has_lightweight_delete)",
)


class WriteCounters(Model):
    """They grow with every insert or mutation, and stay the same through background merges."""

    blocks: dict[str, int]
    mutation: str

    def grew_since(self, earlier: "WriteCounters") -> bool:
        return self.mutation > earlier.mutation or any(
            block > earlier.blocks.get(partition, -1) for partition, block in self.blocks.items()
        )


@dataclass(frozen=True)
class Contents:
    """`stored_rows` include those that are `masked` by a DELETE, or hidden by a row policy.

    `partitions` have their uncompressed sizes. Each `detached` part has the server's reason, or
    none if a user detached it. `deletes` has the mutations by which others removed rows, by ID.
    """

    uuid: str
    definition: str
    views: int
    stored_rows: int
    masked: bool
    partitions: dict[str, int]
    counters: WriteCounters
    has_patches: bool
    mutating: bool
    deletes: dict[str, str]
    detached: dict[str, str]

    @property
    def last_delete(self) -> str:
        return max(self.deletes, default="")

    def is_of(self, info: TableInfo) -> bool:
        """Whether `info` still describes the table."""
        ours = self.uuid, self.definition, self.views
        return ours == (info.uuid, info.definition, len(info.views))

    @property
    def version(self) -> str:
        """A digest that any change to the table's rows or definition changes."""
        facts = self.uuid, self.definition, self.stored_rows, self.counters.model_dump()
        return sha256(canonical_json([*facts, self.detached]))


def read_contents(schema: Schema, names: Collection[str], prefix: str = "") -> dict[str, Contents]:
    """Of the tables with these names or this prefix, whose replicas must have caught up.

    It is one plain UNION, since a load asks three times and each subquery costs a millisecond.
    """

    def rows(kind: str, column: str, *values: str, where: str = "") -> str:
        named = f"{column} IN ({sql.literals(names)})"
        named += f" OR startsWith({column}, {sql.literal(prefix)})" if prefix else ""
        return (
            f"SELECT '{kind}', {column}, {', '.join(values)} FROM system.{kind}"
            f" WHERE database = {sql.literal(schema.name)} AND ({named}){where}"
        )

    views = "[toInt64(length(dependencies_table))]"
    totals = f"[{', '.join(f'toInt64({total})' for total in _PART_TOTALS)}]"
    selects = [
        rows("tables", "name", "toString(uuid)", "create_table_query", views),
        rows("parts", "table", "partition_id", "''", totals, where=" AND active GROUP BY ALL"),
        rows(
            "mutations",
            "table",
            "mutation_id",
            "toValidUTF8(left(command, 10000))",
            "[toInt64(is_done)]",
        ),
        rows("detached_parts", "table", "name", "ifNull(reason, 'unknown')", "[]"),
    ]
    facts = defaultdict[str, dict[str, list[Any]]](lambda: defaultdict(list))
    with schema.waiting_for(f"ClickHouse to describe the tables of {schema.name}"):
        for kind, name, *fact in schema.client.query(" UNION ALL ".join(selects)):
            facts[name][kind].append(fact)
    return {name: _contents(**found) for name, found in facts.items() if "tables" in found}


def require_stored(schema: Schema, name: str, definition: str) -> None:
    if not definition:
        message = f"ClickHouse stored no definition of {schema.table(name)}: its disk was full."
        raise errors.error(errors.DISK_FULL, schema.client.endpoint, message)


def _contents(
    tables: Sequence[Any],
    parts: Sequence[Any] = (),
    mutations: Sequence[Any] = (),
    detached_parts: Sequence[Any] = (),
) -> Contents:
    [(uuid, create, (views,))] = tables
    partitions = {name: totals for name, _, totals in parts if not name.startswith("patch-")}
    commands = [(name.rjust(40, "0"), command) for name, command, _ in mutations]
    return Contents(
        uuid,
        definition_in(create),
        views,
        stored_rows=sum(rows for _, rows, _, _ in partitions.values()),
        masked=any(masked for *_, masked in partitions.values()),
        partitions={name: size for name, (_, rows, size, _) in partitions.items() if rows},
        counters=WriteCounters(
            blocks={name: block for name, _, (block, *_) in parts},
            mutation=max((name for name, _ in commands), default=""),
        ),
        has_patches=len(partitions) < len(parts),
        mutating=not all(done for *_, (done,) in mutations),
        deletes={name: text for name, text in commands if re.match(_DELETES, text, re.DOTALL)},
        detached={name: why for name, why, _ in detached_parts if not re.match(_SPARE, why)},
    )
