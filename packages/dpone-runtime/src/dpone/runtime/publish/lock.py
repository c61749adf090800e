"""Takes a target for one load: its lease, a place to work in, and the target as it then is."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from dpone.contracts.errors import DponeError, Exit, failure
from dpone.runtime.clickhouse.client import UNKNOWN_TABLE, ClickHouseError
from dpone.runtime.clickhouse.mutations import wait_for_mutations
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.clickhouse.scratch import Scratch
from dpone.runtime.clickhouse.tables import TableInfo
from dpone.runtime.publish import cleanup, lease
from dpone.runtime.request import Request
from dpone.runtime.target import journal
from dpone.runtime.target.checks import (
    changed_meanwhile,
    require_all_visible,
    require_attached,
    require_swappable,
)
from dpone.runtime.target.contents import Contents, read_contents
from dpone.runtime.target.journal import Entry, TableVersion
from dpone.runtime.target.state import ExistingTable, TargetState


@dataclass(frozen=True)
class Lock:
    """`lingering` are the target's old versions that earlier runs could not drop yet."""

    scratch: Scratch
    state: Schema
    lease: lease.Lease
    lingering: tuple[TableVersion, ...]


@contextmanager
def locked(request: Request) -> Iterator[Lock]:
    """Clears what earlier runs left, which also fences them out. A failure clears our own."""
    client, catalogue, target = request.client, request.catalogue, request.step.target
    request.reporter.progress("lock")
    # Whatever a refused run created would be in the way once its connection was mended.
    listing = catalogue.listing(client, target)
    schema = catalogue.schema(client, target.table.schema_name, create=not listing.info)
    if listing.info:
        require_swappable(schema, listing.info, listing.feeders, target)
    state = catalogue.state(client, target.state_schema, journal.JOURNAL, journal.definition)
    scratch = Scratch(schema, target.table.name)
    now = None if listing.busy else catalogue.server(client).now
    label = f"{request.writer_name} {request.reporter.report.load_id}"
    with lease.hold(scratch, lambda: request.reporter.progress("wait"), now, label) as held:
        try:
            yield Lock(scratch, state, held, cleanup.clear(scratch, state, held.leftovers))
        except BaseException as error:
            with suppress(DponeError):
                cleanup.clear(scratch, state, cleanup.own_tables(scratch))
            if isinstance(error, ClickHouseError) and error.number == UNKNOWN_TABLE:
                # A run that takes over drops our tables, and that is the better explanation.
                lease.confirm(scratch)
            raise
        finally:
            catalogue.changing(target)


def read_target(request: Request, lock: Lock, *, compares: bool) -> TargetState:
    """The target under its lock. A load that `compares` rows with it must see all of them."""
    target, schema = request.step.target, lock.scratch.schema
    if isinstance(found := _at_rest(request, schema), Entry):
        return TargetState.of(None, found, request.writer_name, target)
    info, contents = found
    [(rows, text)] = request.client.query(
        f"SELECT count(), {journal.entry_subquery(lock.state, info.uuid)}"
        f" FROM {schema.sql(info.name)}"
    )
    table, entry = (
        ExistingTable(info, contents, rows),
        journal.parse_entry(lock.state, info.uuid, text),
    )
    if any(contents.detached.values()) and entry != entry.without_checkpoints():
        # Once the damaged part is dropped, nothing may show that it was there.
        journal.write_entry(lock.state, str(target.table), info.uuid, entry.without_checkpoints())
    require_attached(schema, info.name, contents)
    if compares and rows != contents.stored_rows:
        require_all_visible(schema, info)
    lost = entry if entry.rows and not rows else None
    explained = not info.keeps_every_row or contents.last_delete > entry.last_delete
    if rows < entry.rows and not (explained and rows):
        if compares and not explained:
            request.reporter.warn(*lost_rows(request, rows, entry.rows).problems)
        entry = entry.without_checkpoints()
    state = TargetState.of(info, entry, request.writer_name, target)
    state = replace(state, table=table, lost=lost)
    left = state.writer.position and state.writer.left
    if left and not left.describes(contents):
        if compares and not target.shared:
            request.reporter.reading_everything("something else has written to the target")
        return replace(state, writer=state.writer.model_copy(update={"position": None}))
    return state


def _at_rest(request: Request, schema: Schema) -> tuple[TableInfo, Contents] | Entry:
    """A clone would lose mutations that are under way, and cannot take unapplied patches.

    If there is no table, the entry to start from, which names any view that has its place.
    """
    client, target = request.client, request.step.target
    name, fresh, patched = target.table.name, bool(schema.all_replicas), False
    while True:
        listing = request.catalogue.listing(client, target, fresh=fresh)
        if info := listing.info:
            require_swappable(schema, info, listing.feeders, target)
            schema.catch_up(name)
        contents = read_contents(schema, [name]).get(name)
        if not (info or contents):
            return Entry()
        if listing.view and contents and contents.is_of(listing.view):
            return Entry(sequence=listing.entry.sequence, view=listing.entry.view)
        if not (info and contents and contents.is_of(info)):
            if fresh:
                raise changed_meanwhile(target, "created, altered or replaced")
            fresh = True
        elif contents.has_patches and not patched:
            schema.alter(name, ["APPLY PATCHES"])
            patched = True
        elif contents.mutating:
            wait_for_mutations(schema, name)
        else:
            return info, contents


def lost_rows(request: Request, rows: int, due: int) -> DponeError:
    return failure(
        "DPONE_TARGET_LOST_ROWS",
        f"{request.step.target.table} has {rows:,} rows, and its last load left {due:,}."
        " No DELETE accounts for that, so the watermark is not trusted.",
        "Rows that the source still gives are loaded again. Backfill any interval that this run"
        " does not cover. To keep old rows out, use a TTL or custom_predicate.",
        stage="lock",
        exit_code=Exit.OK,
    )
