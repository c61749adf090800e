"""Notices lost rows in a target whose rows fold or expire, where a lower count alone says nothing.

A load that leaves a checkpoint counts the rows that are sure to last, and the next looks for them.
"""

from dataclasses import replace

from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.clickhouse.tables import describe_tables
from dpone.runtime.extract.extract import Extracted
from dpone.runtime.publish.candidate import Candidate
from dpone.runtime.publish.lock import lost_rows
from dpone.runtime.request import Request
from dpone.runtime.target.journal import Views
from dpone.runtime.target.state import TargetState
from dpone.runtime.views.census import lacks_rows, standing_census, take_census
from dpone.runtime.views.definition import end_of_life


def unless_rows_are_lost(request: Request, schema: Schema, target: TargetState) -> TargetState:
    """The same target, but with no checkpoints if it lacks rows that its engine would have kept."""
    table, entry, census = target.table, target.entry, target.entry.views.census
    if not (table and census and table.rows < entry.rows):
        return target
    deleted = table.contents.last_delete > entry.last_delete
    if deleted or not any(writer.position for writer in entry.writers.values()):
        return target
    if census.ends != end_of_life(table.info):
        request.reporter.reading_everything("rows that had expired may now be kept")
    elif lacks_rows(schema, table, entry.views):
        request.reporter.warn(*lost_rows(request, table.rows, entry.rows).problems)
    else:
        return target
    writer = target.writer.model_copy(update={"position": None, "fingerprint": None})
    return replace(target, entry=entry.without_checkpoints(), writer=writer)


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
