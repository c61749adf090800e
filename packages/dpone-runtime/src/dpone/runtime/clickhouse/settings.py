"""The settings that keep ClickHouse from losing data quietly, and which of them a server takes."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from dpone.runtime.clickhouse import errors, sql
from dpone.runtime.clickhouse.transport import OPTIONS, Transport, misconfigured

_OVERFLOWS = (
    "read",
    "group_by",
    "sort",
    "result",
    "timeout",
    "set",
    "join",
    "transfer",
    "distinct",
)

# With any other value a result can be short and still succeed, so a locked one is refused.
WHOLE_RESULTS = {
    # `break` and `any` return part of a result when a limit is reached.
    **{f"{limit}_overflow_mode": "throw" for limit in _OVERFLOWS},
    "read_overflow_mode_leaf": "throw",
    "timeout_overflow_mode_leaf": "throw",
    "limit": "0",  # Cuts the end off every result.
    "offset": "0",  # Cuts the start off.
    "use_query_cache": "0",  # Answers with the rows of a minute ago.
    "skip_unavailable_shards": "0",  # Leaves out a shard that is down.
}
GUARDS = {
    **WHOLE_RESULTS,
    "apply_deleted_mask": "1",  # Otherwise deleted rows are read as if they were there.
    "insert_null_as_default": "0",  # Writes 0 or '' for NULL.
    "input_format_null_as_default": "0",  # The same, when a format is read.
    "input_format_skip_unknown_fields": "0",  # Drops a column that the table lacks.
    "input_format_allow_errors_num": "0",  # Drops rows that do not parse.
    "input_format_allow_errors_ratio": "0",  # Likewise.
    "date_time_overflow_behavior": "throw",  # Clamps or wraps a date.
    "insert_deduplicate": "0",  # Drops a block that equals an earlier one.
    "deduplicate_insert": "disable",  # Governs the same from 26.2.
    "deduplicate_insert_select": "disable",  # And this does for INSERT … SELECT.
    "async_insert": "0",  # Buffers rows, and mixes them with other inserts.
    "wait_for_async_insert": "1",  # Where that is enforced, the reply must follow the write.
    "distributed_foreground_insert": "1",  # Otherwise rows reach their shards later.
    # Other replicas would write the rows, and from 26.6 to 26.9 each can write all of them.
    "parallel_distributed_insert_select": "0",
    "data_type_default_nullable": "0",  # Makes every column of a new table Nullable.
    "materialized_views_ignore_errors": "0",  # Hides a view that failed.
    "max_partitions_per_insert_block": "0",  # A first load may span over 100 partitions.
    "max_table_size_to_drop": "0",  # Over 50 GB, the clean-up after a good swap would fail.
    "max_partition_size_to_drop": "0",  # Likewise for replacing a partition.
    "mutations_sync": "2",  # The next statement must see a mutation, on every replica.
    "lightweight_deletes_sync": "2",  # And a DELETE.
    "alter_sync": "2",  # And an ALTER.
    "lightweight_delete_mode": "alter_update",  # A table with patch parts cannot be cloned.
    "database_atomic_wait_for_drop_and_detach_synchronously": "1",  # Frees disk and Keeper paths.
    "distributed_ddl_output_mode": "throw",  # Other modes hide a host's failure or time-out.
    "output_format_json_quote_64bit_integers": "0",  # Integers come back as integers.
    "output_format_json_named_tuples_as_objects": "0",  # And tuples as lists.
}
# These are for SharedMergeTree alone.
CLOUD_GUARDS = {
    # Another replica must show what was just written. Under this, a ReplicatedMergeTree would hide
    # the rows that reached a partition after its last insert with a quorum.
    "select_sequential_consistency": "1",
    # Only active replicas are waited for, since Cloud lists idle and retired ones too.
    **dict.fromkeys(("mutations_sync", "lightweight_deletes_sync", "alter_sync"), "3"),
    "distributed_ddl_output_mode": "throw_only_active",
}
_DDL_TIMEOUT = "distributed_ddl_task_timeout"
# Room for long SQL, nested steps, and the statements that convert a wide table. An option wins.
ROOM = {
    "max_query_size": str(16 << 20),
    "max_subquery_depth": "400",
    "max_ast_depth": "10000",
    "max_parser_depth": "10000",
    "max_ast_elements": "2000000",
    "max_expanded_ast_elements": "20000000",
}
# Results are a few rows, and starting threads to write them is a quarter of a short statement.
QUICK = {"output_format_parallel_formatting": "0"}
# Each cap, and how many statements of a run may share it.
_MEMORY_CAPS = {"max_memory_usage": 1, "max_memory_usage_for_user": 4}
_CONCURRENCY_CAPS = ("max_sessions_for_user", "max_concurrent_queries_for_user")
# What a statement plans to use at most. Past it, more memory saves little time.
AMPLE_MEMORY = 2 << 30
# These would change what users' SQL means, so only the statements of `insert` carry them.
INSERT_GUARDS = {
    "precise_float_parsing": "1",  # The fast parser can miss the last digit.
    # The other modes guess at 01/02/2024, and on 25.8 misread a fraction before 1970.
    "cast_string_to_date_time_mode": "basic",
    "cast_ipv4_ipv6_default_on_conversion_error": "0",  # Writes 0.0.0.0 for a bad address.
    "max_threads": "1",  # Rows keep their order.
    "max_insert_threads": "1",  # A chunk makes one part per partition.
}


class Settings(NamedTuple):
    session: dict[str, str]
    insert: dict[str, str]
    memory: int
    allows_two_inserts: bool


class _Known(NamedTuple):
    value: str
    locked: int
    least: str | None
    most: str | None
    disallowed: list[str]

    def exceeds(self, limit: int) -> bool:
        """0 is no limit, and a number of threads may be written `auto(8)`."""
        return not 0 < int(re.sub(r"\D", "", self.value) or 0) <= limit

    def allows(self, value: str) -> bool:
        if self.locked or value in self.disallowed:
            return False
        if not value.isdigit():
            return True
        return float(self.least or 0) <= int(value) <= float(self.most or "inf")


def negotiate(transport: Transport, *, readonly: bool) -> Settings:
    """The settings to send: those that the server knows and lets this user set."""
    endpoint = transport.endpoint
    own = {name: value for name, value in endpoint.options.items() if name not in OPTIONS}
    # readonly=1 would also refuse a query's own SETTINGS clause.
    read_only = {"readonly": "2"} if readonly else {}
    wanted = {**transport.preferences, **ROOM, **QUICK, **own, **GUARDS, **read_only}
    asked = [*wanted, *INSERT_GUARDS, *CLOUD_GUARDS, *_MEMORY_CAPS, *_within(AMPLE_MEMORY)]
    known = _ask(transport, [*asked, *_CONCURRENCY_CAPS, "cloud_mode", _DDL_TIMEOUT])
    if known["cloud_mode"].value == "1":
        wanted |= CLOUD_GUARDS
    if wanted.get(_DDL_TIMEOUT, known[_DDL_TIMEOUT].value) == "0":
        wanted[_DDL_TIMEOUT] = "180"  # The default. Under 0, replicas' DDL returns before it runs.
    for name, value in own.items():
        if name not in known or wanted[name] != value:
            raise misconfigured(
                endpoint,
                f"its option `{name}` is "
                + ("one that dpone sets" if name in known else "unknown"),
                f"Remove it. An option is {', '.join(OPTIONS)} or a ClickHouse setting.",
            )

    def settable(settings: Mapping[str, str]) -> dict[str, str]:
        return {
            name: value
            for name, value in settings.items()
            if name in own or (name in known and known[name].allows(value))
        }

    session = settable(wanted)
    if own.keys() & _MEMORY_CAPS.keys():
        # Only the server knows all the ways to write a size, such as 300M.
        transport.configure(session)
        known |= _ask(transport, list(_MEMORY_CAPS))
    memory = min(int(known[cap].value) // n or AMPLE_MEMORY for cap, n in _MEMORY_CAPS.items())
    if memory < AMPLE_MEMORY:
        lower = {n: str(v) for n, v in _within(memory).items() if known[n].exceeds(v)}
        session = settable(lower) | session
    for name, value in WHOLE_RESULTS.items():
        if name in known and session.get(name, known[name].value) != value:
            raise errors.error(
                errors.DENIED,
                endpoint,
                f"The user of connection {endpoint.name} is held to {name} = {known[name].value},"
                f" under which a result can lack rows. It needs to be able to set it to {value}.",
            )
    uncapped = all(own.get(cap, known[cap].value) == "0" for cap in _CONCURRENCY_CAPS)
    ample = uncapped and memory >= AMPLE_MEMORY
    return Settings(session, settable(INSERT_GUARDS), min(memory, AMPLE_MEMORY), ample)


def _within(memory: int) -> dict[str, int]:
    """Limits that keep a statement under a cap, where the defaults suit a machine's whole RAM."""
    return {
        "min_insert_block_size_bytes": memory // 8,  # A block is held twice while it is sorted.
        "max_bytes_before_external_group_by": memory // 2,
        "max_bytes_before_external_sort": memory // 2,
        "max_threads": max(memory >> 27, 1),  # Each has its own buffers for every column.
        "max_insert_threads": 1,
    }


def _ask(transport: Transport, names: list[str]) -> dict[str, _Known]:
    # One row, since the user's profile may yet be cutting results short.
    ((rows,),) = transport.rows(
        "SELECT groupArray(arrayConcat([name, value, toString(readonly), min, max],"
        f" disallowed_values)) FROM system.settings WHERE name IN ({sql.literals(names)})"
    )
    return {
        name: _Known(value, int(locked), least, most, disallowed)
        for name, value, locked, least, most, *disallowed in rows
    }


def assignments(settings: Mapping[str, str]) -> str:
    return ", ".join(f"{sql.name(name)} = {sql.literal(value)}" for name, value in settings.items())
