"""`mode: view`: publishes a SQL model as a plain view, by the same swap as a table."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.model import canonical_json, sha256
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.scratch import Scratch
from dpone.runtime.extract.extract import Extracted, extract
from dpone.runtime.extract.means import ReadPlan
from dpone.runtime.extract.shape import choose_columns
from dpone.runtime.publish import cleanup, lease, swap
from dpone.runtime.publish.lock import Lock, locked
from dpone.runtime.request import Request
from dpone.runtime.sources.clickhouse import select_of
from dpone.runtime.target import journal
from dpone.runtime.target.catalogue import Listing
from dpone.runtime.target.checks import changed_meanwhile, require_attached
from dpone.runtime.target.contents import Contents, read_contents, require_stored
from dpone.runtime.target.journal import Entry, PlainView, TableVersion, Writer
from dpone.runtime.target.state import TargetState


@dataclass(frozen=True)
class _Definition:
    """What follows a view's name. The `digest` also changes with the types of its columns."""

    text: str
    columns: tuple[str, ...]
    digest: str


def is_view(request: Request) -> bool:
    step = request.step
    return step.target.strategy.mode == "view" and bool(step.source.as_query())


def publish_view(
    request: Request, when_locked: Callable[[], None], run_gates: Callable[[Extracted], None]
) -> None:
    step, reporter = request.step, request.reporter
    reporter.update(status="unchanged")
    if request.options.replay:
        return
    listing = request.catalogue.listing(request.client, step.target)
    idle = not (step.gates or step.pre_hooks or listing.busy)
    if idle and listing.view and _is_current(listing, _define(request)):
        return
    with locked(request) as lock:
        when_locked()
        listing = request.catalogue.listing(request.client, step.target, fresh=True)
        old = require_replaceable(request, listing)
        definition = _define(request)
        if step.gates:
            _judge(request, lock.scratch, run_gates)
        if not _is_current(listing, definition):
            reporter.progress("publish")
            _commit(request, lock, listing, old, definition)


def require_replaceable(request: Request, listing: Listing) -> Contents | None:
    """What has the view's name now. A table gives way only if its rows were a query's anyway."""
    target, info = request.step.target.table, listing.info or listing.view
    if not info:
        return None
    schema = request.catalogue.schema(request.client, target.schema_name)
    if not (found := read_contents(schema, [target.name]).get(target.name)):
        raise changed_meanwhile(request.step.target, "dropped")
    if info.engine == "View":
        return found
    if users := (*info.views, *listing.feeders):
        raise _refusal(
            f"The materialized view {users[0]} needs {target} to be a table.",
            "Drop that view first, or give this one another name.",
        )
    left = listing.entry.refreshed
    rebuilt = left and left.describes(found)
    if not info.family.endswith("MergeTree") or (found.stored_rows and not rebuilt):
        old = schema.sql(f"{target.name}_old")
        raise _refusal(
            f"{target} is a table, and a view in its place would lose rows that may exist nowhere"
            " else.",
            "Keep them with the first statement, or give them up with the second. Then run again."
            f"\n    RENAME TABLE {sql.table(target)} TO {old}\n    DROP TABLE {sql.table(target)}",
        )
    require_attached(schema, target.name, found)
    return found


def verify_view(request: Request) -> int:
    """The number of its rows, if the view is the one that the pipeline defines."""
    target = request.step.target
    listing = request.catalogue.listing(request.client, target, fresh=True)
    fix = "Run the pipeline, and verify again."
    if not (listing.info or listing.view):
        message = f"{target.table} does not exist."
        raise failure("DPONE_TARGET_MISSING", message, fix, stage="verify")
    if not _is_current(listing, _define(request)):
        message = f"{target.table} is not the view that the pipeline's SQL now gives."
        raise failure("DPONE_VERIFY_VIEW_DIFFERS", message, fix, stage="verify")
    return request.catalogue.schema(request.client, target.table.schema_name).count(
        target.table.name
    )


def _define(request: Request) -> _Definition:
    with request.open_reader() as reader:
        columns = choose_columns(request.step, reader.describe({}))
        names = tuple(column.name for column in columns)
        text = f"AS ({select_of(reader, names)})"
    if comment := request.step.target.design.comment:
        text += f" COMMENT {sql.literal(comment)}"
    types = [column.source_type for column in columns]
    return _Definition(text, names, sha256(canonical_json([text, types])))


def _is_current(listing: Listing, definition: _Definition) -> bool:
    view, entry = listing.view, listing.entry
    if not (view and entry.view and entry.view.digest == definition.digest):
        return False
    return entry.own_definition == sha256(view.definition.encode())


def _judge(request: Request, scratch: Scratch, run_gates: Callable[[Extracted], None]) -> None:
    """Gates see one result of the query, which is staged for them and then dropped."""
    nothing = TargetState(None, Entry(), Writer())
    if extracted := extract(request, ReadPlan(replaces=True), scratch, nothing):
        request.reporter.progress("gates", extracted.staged.read)
        run_gates(extracted)
        scratch.require_whole()
        request.reporter.update(target_rows=extracted.staged.rows)
    scratch.drop(*scratch.rows)


def _commit(
    request: Request, lock: Lock, listing: Listing, old: Contents | None, definition: _Definition
) -> None:
    scratch, schema, target = lock.scratch, lock.scratch.schema, request.step.target
    name, started = scratch.name(swap.CANDIDATE), datetime.now(UTC).timestamp()
    schema.run(f"CREATE VIEW {schema.sql(name)}{sql.on_cluster(schema.cluster)} {definition.text}")
    found = read_contents(schema, [name, scratch.target])
    lease.confirm(scratch)
    now = found.get(scratch.target)
    if (old and old.uuid) != (now and now.uuid) or (
        old and now and now.counters.grew_since(old.counters)
    ):
        raise changed_meanwhile(target, "created, changed or replaced")
    view = found[name]
    require_stored(schema, scratch.target, view.definition)
    table = listing.info if listing.info and listing.info.engine != "View" else None
    entry = Entry(
        sequence=listing.entry.sequence,
        view=PlainView(uuid=view.uuid, digest=definition.digest),
        writers={
            request.writer_name: Writer(
                columns=definition.columns, connection=target.connection.name
            )
        },
        own_definition=sha256(view.definition.encode()),
        replaced=TableVersion.of(old) if old and table else None,
        lingering=lock.lingering,
        made_by=(request.writer_name, request.reporter.report.load_id or "", started),
    )
    entry = journal.write_entry(lock.state, str(target.table), view.uuid, entry)
    retired = swap.swap(scratch, lock.state, view.uuid, first=not old)
    request.reporter.update(status="loaded")
    if entry.replaced:
        cleanup.drop_old_version(scratch, retired, entry.replaced)
    elif old:
        schema.drop(retired, wait=bool(schema.client.endpoint.embedded))
    if (before := listing.info or listing.view) and before.has_dependents:
        cleanup.reload_dictionaries(schema, scratch.target)
    journal.prune(lock.state, str(target.table), entry.sequence)


def _refusal(message: str, fix: str) -> DponeError:
    return failure("DPONE_TARGET_IS_TABLE", message, fix, stage="publish", exit_code=Exit.SAFETY)
