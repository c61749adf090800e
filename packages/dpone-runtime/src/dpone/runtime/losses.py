"""Notices lost rows where a count says nothing: rows fold or expire, or others have written.

A load that leaves a checkpoint counts the rows that are sure to last, and the next looks for them.
"""

import re
from dataclasses import replace

from dpone.contracts.design import names_in
from dpone.contracts.errors import Exit, failure
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.tables import describe_tables
from dpone.runtime.extract.extract import Extracted
from dpone.runtime.publish.candidate import Candidate
from dpone.runtime.publish.lock import Lock, lost_rows
from dpone.runtime.request import Request
from dpone.runtime.sources.cursor import after_other_inserts
from dpone.runtime.target.contents import Contents
from dpone.runtime.target.journal import Entry, TableVersion, Views
from dpone.runtime.target.state import ExistingTable, TargetState
from dpone.runtime.views.census import earlier_rows, lacks_rows, standing_census, take_census
from dpone.runtime.views.definition import end_of_life


def unless_rows_are_lost(request: Request, lock: Lock, target: TargetState) -> TargetState:
    """The same target, but with no checkpoints if it lacks rows that its engine would have kept."""
    table, entry, census = target.table, target.entry, target.entry.views.census
    others = (each for name, each in entry.writers.items() if name != request.writer_name)
    if not (table and any(writer.position for writer in (target.writer, *others))):
        return target
    if table.contents.last_delete > entry.last_delete:
        if not request.options.full_refresh:
            _require_partitions(request, table, entry)
        return target
    schema, left = lock.scratch.schema, entry.views.left
    written = table.rows > entry.rows or (left and not left.describes(table.contents))
    earlier = earlier_rows(schema, lock.state, table.info, entry) if written else None
    rows = schema.count(table.info.name, earlier) if earlier else table.rows
    if rows >= entry.rows or not (census or earlier):
        return target
    if census and census.ends != end_of_life(table.info):
        request.reporter.reading_everything("rows that had expired may now be kept")
    elif census and not lacks_rows(schema, table, entry.views, earlier or "1"):
        return target
    elif earlier:
        return _in_doubt(request, target, table.contents)
    else:
        request.reporter.warn(*lost_rows(request, table.rows, entry.rows).problems)
    writer = target.writer.model_copy(update={"position": None, "fingerprint": None})
    return replace(target, entry=entry.without_checkpoints(), writer=writer)


def _require_partitions(request: Request, table: ExistingTable, entry: Entry) -> None:
    """A read of everything would undo the DELETE, so the user must say whether a partition is lost.

    A DELETE by the partition key may well empty one. A TTL, or a DELETE below a bound, can only
    empty the oldest.
    """
    info, contents, left = table.info, table.contents, entry.views.left
    if not (left and contents.partitions):
        return
    gone = sorted(left.marks.blocks.keys() - contents.partitions.keys())
    gone = [each for each in gone if not each.startswith("patch-")]
    deletes = " ".join(text for name, text in contents.deletes.items() if name > entry.last_delete)
    key = [name for name, column in info.columns.items() if column.partitions]
    by_key = not names_in(deletes).isdisjoint([*key, "_partition_id", "_part"])
    is_retention = by_key and "<" in deletes and ">" not in deletes
    if is_retention or info.expires_rows:
        oldest = min(contents.partitions, key=lambda each: (len(each), each))
        gone = [p for p in gone if p.isdigit() and (len(p), p) > (len(oldest), oldest)]
    # A partition's ID is its value, less the dashes of a date.
    named = re.findall(r"\w+", deletes.replace("-", ""))
    gone = [each for each in gone if each not in named or not (by_key or "PARTITION" in named)]
    if gone and (is_retention or not by_key):
        target = request.step.target.table
        raise failure(
            "DPONE_TARGET_LOST",
            f"{target} has lost the partition {gone[0]}. A DELETE has run since its last load, but"
            " does not seem to have emptied it.",
            "To load all of the source's rows again, deleted ones too, run with --full-refresh. If"
            " the partition is meant to go, or you will backfill it, say so with: ALTER TABLE"
            f" {sql.table(target)} DELETE WHERE {info.within(gone)}",
            stage="lock",
            exit_code=Exit.SAFETY,
        )


def _in_doubt(request: Request, target: TargetState, contents: Contents) -> TargetState:
    """The missing rows may only have been merged with newer ones, which no count can tell.

    So each process reads everything once, and keeps what its checkpoint says of earlier loads.
    """
    writer, entry = target.writer, target.entry
    if not (position := after_other_inserts(writer.position)) and writer.position:
        request.reporter.reading_everything("something else has written to the target")
    stale = {"left": TableVersion(uuid="", marks=contents.counters)}
    writers = {name: each.model_copy(update=stale) for name, each in entry.writers.items()}
    return replace(
        target,
        entry=entry.model_copy(update={"writers": writers}),
        writer=writer.model_copy(update={"position": position}),
    )


def with_census(
    views: Views, target: TargetState, extracted: Extracted, candidate: Candidate | None
) -> Views:
    """Adds the census of the table that the load leaves, unless its views have had one taken."""
    attempt, table, entry = extracted.attempt, target.table, target.entry
    design = attempt.step.target.design
    plain = not design.ttl and design.family in (None, "MergeTree")
    plain &= not table or table.info.keeps_every_row
    others = attempt.step.target.shared and any(each.position for each in entry.writers.values())
    if plain or views.census or not (extracted.checkpoint or others):
        return views
    if not candidate and (known := standing_census(target)):
        return views.model_copy(update={"census": known})
    info = (
        describe_tables(attempt.schema, [candidate.table])[candidate.table]
        if candidate
        else target.info
    )
    if not info or info.keeps_every_row:
        return views
    mode = attempt.step.target.strategy.mode
    census = take_census(attempt.schema, info, attempt.server.now, mode)
    return views.model_copy(update={"census": census})
