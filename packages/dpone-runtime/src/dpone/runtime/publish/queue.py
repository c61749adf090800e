"""The dead-letter queue: rejected rows as text, in sets that the journal points to.

A load writes its process's whole queue anew, so the queue changes with the swap and only then.
"""

from contextlib import suppress

from dpone.contracts.errors import DponeError, failure
from dpone.contracts.plan import Target
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.clickhouse.scratch import Scratch
from dpone.runtime.clickhouse.tables import uuid_of
from dpone.runtime.extract.extract import Extracted
from dpone.runtime.publish import lease
from dpone.runtime.sources.changes import ROW_INTERVAL
from dpone.runtime.sources.masks import HASH_PATTERN
from dpone.runtime.sources.queue import REJECTED, queued_rows
from dpone.runtime.target.journal import Entry


def require_within_limit(extracted: Extracted, state: Schema, earlier: str | None) -> None:
    """Rows of the `earlier` set were counted when they were first rejected."""
    attempt, staged = extracted.attempt, extracted.staged
    limit, rejected = attempt.step.target.max_rejected_rows or 0, staged.read - staged.rows
    if staged.rejects and rejected > limit and earlier:
        known = f"__dpone__row IN (SELECT row {queued_rows(state, earlier)})"
        rejected -= attempt.schema.count(staged.rejects, known)
    if staged.rejects and rejected > limit:
        reasons = attempt.schema.client.query(
            f"SELECT __dpone__reason, count() FROM {attempt.schema.sql(staged.rejects)}"
            " GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 3"
        )
        raise failure(
            "DPONE_DLQ_LIMIT",
            f"{rejected:,} rows were rejected, and the dead-letter queue takes {limit:,} a run: "
            + "; ".join(f"{reason} ({count:,})" for reason, count in reasons)
            + ".",
            "Correct the cause, or raise sink.options.dlq.max_records_per_run.",
            stage="gates",
        )


def write_queue(extracted: Extracted, state: Schema, earlier: str | None) -> str | None:
    """Store this load's rejects, with those of the `earlier` set that it has not read again."""
    attempt, staged = extracted.attempt, extracted.staged
    if not staged.rejects and not earlier:
        return None
    state.create(
        REJECTED,
        "(set_id String, target String, load_id String, rejected_at DateTime('UTC'), key String,"
        " reason String, row Map(String, Nullable(String)))"
        f" {state.merge_tree(partition_by='set_id')} COMMENT 'dpone.rejected.v1'",
        if_missing=True,
    )
    schema, set_id = attempt.schema, attempt.scratch.token
    head = sql.literals([set_id, str(attempt.step.target.table)])
    insert = f"INSERT INTO {state.sql(REJECTED)} SELECT {head},"
    if staged.rejects:
        state.client.command(
            f"{insert} {sql.literal(attempt.load_id)}, now(), * FROM {schema.sql(staged.rejects)}"
        )
    if earlier:

        def among(table: str) -> str:
            return (
                f"SELECT toString(tuple({attempt.key})) AS __dpone__key FROM {schema.sql(table)}"
                f" WHERE __dpone__key IN (SELECT key {queued_rows(state, earlier)})"
            )

        stays = f"toString(row) NOT IN (SELECT toString(row) {queued_rows(state, set_id)})"
        if (parts := extracted.read.parts) and parts.names:  # They have been read again.
            part = f"ifNull(row[{sql.literal(parts.column)}], '')"
            stays += f" AND {part} NOT IN ({sql.literals(parts.names)})"
        # A newer version of a key makes the rejected one obsolete. A file's may be older.
        if attempt.key and (extracted.read.current or not attempt.step.source.cursor):
            later = "0"
            if latest := extracted.read.latest:
                later = f"left(ifNull(row['{ROW_INTERVAL}'], ''), 19) > '{latest:%F %T}'"
            stays += (
                f" AND (key = '' OR {later} OR key NOT IN (SELECT key {queued_rows(state, set_id)}"
                f" UNION ALL {among(staged.table)}))"
            )
        # A mirror forgets a row that the source has deleted.
        if source_keys := extracted.deletes.source_keys:
            stays += f" AND (key = '' OR key IN ({among(source_keys)}))"
        state.client.command(
            f"{insert} load_id, rejected_at, {_masked(attempt.step.target)}"
            f" {queued_rows(state, earlier)} AND {stays}"
        )
    state.catch_up(REJECTED)
    queued = state.value(f"SELECT count() {queued_rows(state, set_id)}")
    if queued < staged.read - staged.rows:
        raise attempt.scratch.miscount(queued, staged.read - staged.rows)
    return set_id if queued else None


def _masked(target: Target) -> str:
    """A queued row's key, reason and values, less any that were queued before their mask."""
    if not target.mask:
        return "key, reason, row"
    clear = " OR ".join(
        f"name = {sql.literal(name)} AND value IS NOT NULL"
        + f" AND NOT match(ifNull(value, ''), '{HASH_PATTERN}')" * (mask == "hash")
        for name, mask in target.mask.items()
    )
    row = f"mapFilter((name, value) -> NOT ({clear}), row)"
    return f"if(length({row}) = length(row), key, ''), reason, {row}"


def drop_other_sets(scratch: Scratch, state: Schema, entry: Entry) -> None:
    """Those of the target that its current entry does not point to. Any that stay do no harm."""
    target, queue = sql.literal(str(scratch.schema.table(scratch.target))), state.sql(REJECTED)
    with suppress(DponeError):
        if uuid_of(state, REJECTED):
            sets = state.client.query(
                f"SELECT DISTINCT set_id FROM {queue} WHERE target = {target}"
            )
            # Once the lease is lost, a set that we do not know may be the new holder's.
            lease.confirm(scratch)
            for set_id in {each for (each,) in sets} - {w.rejected for w in entry.writers.values()}:
                state.run(f"ALTER TABLE {queue} DROP PARTITION {sql.literal(set_id)}")
