"""Deleting rows, and waiting for a table's mutations, which the server runs in the background."""

import time

from dpone.contracts.errors import Exit, failure
from dpone.runtime.clickhouse import errors
from dpone.runtime.clickhouse.client import ClickHouseError
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.interrupts import checkpoint

_FIRST_PAUSE, _LAST_PAUSE = 0.02, 1.0
# The server starts on a part only if its disk has room for a copy, even for a lightweight DELETE.
_NO_ROOM = "greatest(bytes_on_disk * 1.1, 1048576) > filesystemAvailable(disk_name)"


def delete_rows(schema: Schema, name: str, where: str, *, lightweight: bool) -> None:
    """Each replica runs the subqueries itself, so their tables must have caught up."""
    verb = "DELETE FROM {}" if lightweight else "ALTER TABLE {} DELETE"
    statement = f"{verb.format(schema.sql(name))} WHERE {where}"
    statement += " SETTINGS allow_nondeterministic_mutations = 1"
    if schema.all_replicas:
        schema.run(statement)  # Only the server can wait for the other replicas.
    else:
        schema.run(f"{statement}, mutations_sync = 0, lightweight_deletes_sync = 0")
        wait_for_mutations(schema, name, wake=True)


def wait_for_mutations(schema: Schema, name: str, *, wake: bool = False) -> None:
    """The server sleeps up to a second between a mutation's parts, unless we may `wake` it."""
    here, table, pause = schema.holding(name), schema.table(name), _FIRST_PAUSE
    with schema.waiting_for(f"a mutation of {table} (see system.mutations)"):
        while True:
            time.sleep(pause)
            checkpoint()
            pending = schema.client.query(
                f"SELECT mutation_id, latest_fail_reason FROM system.mutations WHERE {here}"
                " AND NOT is_done"
            )
            if not pending:
                return
            endpoint = schema.client.endpoint
            largest = f"SELECT max(bytes_on_disk) FROM system.parts WHERE {here} AND active"
            if pause > 2 * _FIRST_PAUSE and (size := schema.value(f"{largest} AND {_NO_ROOM}")):
                message = f"The disk has no room to rewrite a part of {table}, of {size:,} bytes."
                raise errors.error(errors.DISK_FULL, endpoint, message)
            for mutation, fault in pending:
                if fault:
                    raise failure(
                        "DPONE_TARGET_BUSY",
                        f"The mutation {mutation} of {table} fails."
                        f" {errors.refusal(endpoint, fault)}",
                        "Mend its cause, or end it with KILL MUTATION, and run again.",
                        stage="publish",
                        exit_code=Exit.LIVE,
                    )
            wake = wake and _wake(schema, name)
            pause = min(pause * 1.05, _LAST_PAUSE)


def _wake(schema: Schema, name: str) -> bool:
    """False without the grant for it."""
    try:
        schema.run(f"SYSTEM START MERGES {schema.sql(name)}")
    except ClickHouseError:
        return False
    return True
