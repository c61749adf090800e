"""The views' part in one load: old debts first, new ones before the swap, and their payment."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.plan import Table
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.client import UNKNOWN_TABLE, ClickHouseError
from dpone.runtime.clickhouse.scratch import Scratch
from dpone.runtime.clickhouse.tables import describe_tables, uuid_of
from dpone.runtime.extract.extract import Extracted
from dpone.runtime.publish import lease, swap
from dpone.runtime.publish.candidate import Candidate
from dpone.runtime.publish.lock import Lock
from dpone.runtime.request import Request
from dpone.runtime.strategies.strategy import Change, LoadStrategy
from dpone.runtime.target import journal
from dpone.runtime.target.contents import Contents, read_contents
from dpone.runtime.target.journal import Derived, Entry, TableVersion, Views, Writer
from dpone.runtime.target.state import ExistingTable, TargetState
from dpone.runtime.views.definition import unexpired
from dpone.runtime.views.graph import BYPASS, Graph, Rollup, is_followed, read_graph, refusal
from dpone.runtime.views.hidden import require_none_hidden
from dpone.runtime.views.history import History
from dpone.runtime.views.obstacles import Obstacles
from dpone.runtime.views.prepare import Preparation
from dpone.runtime.views.query import Functions, Query
from dpone.runtime.views.rows import Flow, Versions
from dpone.runtime.views.settle import pay
from dpone.runtime.views.widening import require_wide_enough


def views_wait(request: Request) -> bool:
    """Whether views have work for a load that brings nothing new: a debt, or a table to fill."""
    entry = request.catalogue.listing(request.client, request.step.target).entry
    if (known := entry.views).owed or known.refresh:
        return True
    graph = read_graph(request) if is_followed(request) else Graph()
    if not entry.replaced:  # The load that made the table could only ask once it was published.
        require_none_hidden(request, graph)
    rollups = graph.stored
    contents = _contents(rollups)
    empty = (rollup.table for rollup in rollups if not contents[rollup.table].stored_rows)
    return any(not (record := known.derived.get(str(table))) or record.rows for table in empty)


@dataclass
class Upkeep:
    """It costs no statement for a target that no view reads."""

    request: Request
    lock: Lock
    _followed: bool = False
    _change: Change | None = None

    def catch_up(self, target: TargetState) -> TargetState:
        """Pay what a run that died still owed, and drop what else it left."""
        self._followed, entry = is_followed(self.request), target.entry
        if target.info and entry.views.owed:
            bypassed = self.request.step.target.materialized_views == "bypass"
            paid = Views() if bypassed else self._pay(entry.views, again=True)
            target = replace(target, entry=self._record(target.info.uuid, entry, paid))
        if entry.views.owed or self.lock.lease.leftovers:
            self._sweep()
        return target

    def watching(self, strategy: LoadStrategy) -> LoadStrategy:
        """The same strategy, whose change is noted if it is one to the target as it stands."""

        def change(extracted: Extracted, table: ExistingTable, writer: Writer) -> Change:
            found = strategy.change(extracted, table, writer)
            if table.info.name == self.lock.scratch.target and not extracted.publishable:
                self._change = found
            return found

        return replace(strategy, change=change)

    @contextmanager
    def prepared(
        self, target: TargetState, extracted: Extracted, candidate: Candidate | None
    ) -> Iterator[Views]:
        """Yields what the journal must record. A failure drops all but the rows that are owed."""
        graph = read_graph(self.request) if self._followed else Graph()
        if target.info:
            require_none_hidden(self.request, graph)
        if self._followed:
            with self._sweeping():
                yield self._prepare(graph, target, extracted, candidate)
        else:
            yield Views()
        if candidate and not target.info:  # A view may have been waiting for a table of this name.
            require_none_hidden(self.request, graph)

    @contextmanager
    def _sweeping(self) -> Iterator[None]:
        try:
            yield
            self._sweep()
        except BaseException:
            scratch, state = self.lock.scratch, self.lock.state
            with suppress(DponeError):
                # Until the candidate is gone, a swap whose reply was lost may yet happen.
                swap.fence(scratch, scratch.name(swap.CANDIDATE))
                now = journal.read_entry(state, uuid_of(scratch.schema, scratch.target) or "")
                self._sweep(*(debt.rows_in for debt in now.views.owed))
            raise

    def finish(self, uuid: str, entry: Entry) -> None:
        """Pay what the load that has just been published owes."""
        if not (entry.views.owed or entry.views.refresh):
            return
        views = self._pay(entry.views, again=False)
        try:
            while views.refresh:
                self._refresh(views.refresh[0])
                views = views.model_copy(update={"refresh": views.refresh[1:]})
        except DponeError:
            self._record(uuid, entry, views)
            raise
        self._record(uuid, entry, views)

    def _prepare(
        self, graph: Graph, target: TargetState, extracted: Extracted, candidate: Candidate | None
    ) -> Views:
        views = Views()
        if graph.stored:
            versions = self._versions(graph, target, candidate)
            history = History(
                self.lock.state, target, extracted, graph, versions.new, self.request.writer_name
            )
            require_wide_enough(graph, versions)
            views = self._debts(graph, versions, history)
        # A refresh that failed is tried again after the load, which may be what mends it.
        due = candidate or views.owed or target.entry.views.refresh
        return views.model_copy(update={"refresh": graph.refreshable if due else ()})

    def _debts(self, graph: Graph, versions: Versions, history: History) -> Views:
        flow, contents = Flow(graph, self.lock.scratch), _contents(graph.stored)
        obstacles, owed, derived, ahead = Obstacles(flow, versions.new), [], {}, []
        missed = list[str]()
        inserts = self.request.step.target.materialized_views == "insert"
        for rollup in graph.stored:
            found, name, beside = (
                contents[rollup.table],
                str(rollup.table),
                self._beside(rollup.table),
            )
            work = Preparation(rollup, found, beside, versions, flow, obstacles, history)
            with self._blaming(rollup):
                outcome = work.inserting() if inserts else work.maintaining()
            by = work.digest if outcome.derived else None
            if outcome.debt:
                owed.append(outcome.debt.model_copy(update={"derived_by": by}))
            elif by:
                derived[name] = _derived(by, found)
            if found.stored_rows and history.ahead(rollup) and not outcome.derived:
                ahead.append(name)
            missed += [rollup.label] * (not work.took_expired)
        if missed:
            self._count_expired(versions, missed[0], history.unseen or "0")
        return Views(
            owed=tuple(owed),
            derived=derived,
            census=history.census(),
            ahead=tuple(ahead),
            newest=history.newest(),
        )

    def _versions(self, graph: Graph, target: TargetState, candidate: Candidate | None) -> Versions:
        scratch, old = self.lock.scratch, target.table
        if not candidate:
            assert old
            return Versions(scratch, old, old.info, old.rows > 0, Change(), removes=False)
        scratch.schema.catch_up(candidate.table)
        rows = scratch.rows[candidate.table]
        if not (new := describe_tables(scratch.schema, [candidate.table]).get(candidate.table)):
            raise scratch.miscount(0, rows)
        if not ((change := self._change) and old):
            return Versions(scratch, old, new, rows > 0, None, bool(old), refreshed=True)
        # Only the candidate knows what such a default gave its new rows.
        unforeseeable = any(
            Query(column.default).volatile_call(Functions())
            and any(name not in added.columns for added in change.add)
            and any(feed.view.query.uses(name) for feed in graph.first_feeds)
            for name, column in new.columns.items()
        )
        if unforeseeable:
            return Versions(scratch, old, new, rows > 0, None, removes=True)
        removes = rows != old.rows + sum(added.count for added in change.add)
        return Versions(scratch, old, new, rows > 0, change, removes)

    def _count_expired(self, versions: Versions, rollup: str, taken: str) -> None:
        alive = unexpired(versions.new)
        if alive == "1" or not (versions.change and versions.written):
            return
        asked = f"SELECT count() FROM ({versions.written}) WHERE NOT ({alive} OR {taken})"
        if count := self.lock.scratch.schema.value(asked):
            warning = failure(
                "DPONE_EXPIRED_ROWS",
                f"{count:,} of the rows loaded into {self.request.step.target.table} are past its"
                f" TTL. They do not reach {rollup}, which may have counted them before.",
                "Keep such rows out with custom_predicate. If it lacks them, and the source has all"
                f" that it should count, run `TRUNCATE TABLE {rollup}` and load with"
                " --full-refresh.",
                stage="publish",
                exit_code=Exit.OK,
            )
            self.request.reporter.warn(*warning.problems)

    def _pay(self, views: Views, *, again: bool) -> Views:
        derived = dict(views.derived)
        for debt in views.owed:
            left = pay(self.request, self.lock, debt, self._beside(debt.table), again=again)
            if left and debt.derived_by:
                derived[str(debt.table)] = _derived(debt.derived_by, left)
        return views.model_copy(update={"owed": (), "derived": derived})

    def _refresh(self, view: Table) -> None:
        schema = self.lock.scratch.schema
        try:
            schema.run(f"SYSTEM REFRESH VIEW {sql.table(view)}")
            schema.run(f"SYSTEM WAIT VIEW {sql.table(view)}")
        except ClickHouseError as error:
            if error.number is None:
                raise
            denied = error.code == "DPONE_CLICKHOUSE_DENIED"
            problem = failure(
                "DPONE_VIEW_BEHIND",
                f"The load is published, but {view} was not refreshed. {error}",
                f"It will be on its schedule. To have it at once, grant SYSTEM VIEWS on {view}."
                if denied
                else f"Mend the view and run again, or leave it to its schedule with {BYPASS}.",
                stage="publish",
                exit_code=Exit.OK if denied else Exit.LIVE,
            )
            if not denied:
                raise problem from None
            self.request.reporter.warn(*problem.problems)

    def _record(self, uuid: str, entry: Entry, views: Views) -> Entry:
        state, name = self.lock.state, str(self.request.step.target.table)
        entry = journal.write_entry(state, name, uuid, entry.model_copy(update={"views": views}))
        journal.prune(state, name, entry.sequence)
        return entry

    def _beside(self, table: Table) -> Scratch:
        """For work tables in a rollup's database, which the target's own clean-up leaves alone."""
        schema = self.request.catalogue.schema(self.request.client, table.schema_name)
        return Scratch(
            schema, f"the views of {self.request.step.target.table}", self.lock.scratch.token
        )

    def _sweep(self, *owed: str) -> None:
        """Drop the work tables beside the rollups, but for those whose rows are still owed."""
        ours = self._beside(self.request.step.target.table)
        found = self.request.client.query(
            "SELECT database, groupArray(name) FROM system.tables"
            f" WHERE startsWith(name, {sql.literal(ours.prefix)}) GROUP BY database"
        )
        if found:
            # Once the lease is lost, a table that we do not know may be the new holder's.
            lease.confirm(self.lock.scratch)
        for database, names in found:
            alone = bool(self.request.client.endpoint.embedded) or all(
                ours.token in n for n in names
            )
            schema = self.request.catalogue.schema(self.request.client, database)
            schema.drop(*(name for name in names if name not in owed), wait=alone)

    @contextmanager
    def _blaming(self, rollup: Rollup) -> Iterator[None]:
        try:
            yield
        except ClickHouseError as error:
            if error.code != "DPONE_CLICKHOUSE_ERROR":
                raise
            if error.number == UNKNOWN_TABLE:
                lease.confirm(self.lock.scratch)
            views = ", ".join(str(feed.view.name) for feed in rollup.feeds)
            cause = str(error).partition(" In scope ")[0]  # The SQL that follows is not the user's.
            raise refusal(
                f"The rows for {rollup.label} cannot be computed, and nothing changed. {cause}",
                f"Correct the rows, or the view {views} with ALTER TABLE … MODIFY QUERY.",
            ) from None


def _derived(by: str, contents: Contents) -> Derived:
    return Derived(by=by, left=TableVersion.of(contents), rows=contents.stored_rows)


def _contents(rollups: list[Rollup]) -> dict[Table, Contents]:
    found: dict[Table, Contents] = {}
    for schema in {rollup.schema.name: rollup.schema for rollup in rollups}.values():
        names = [rollup.info.name for rollup in rollups if rollup.schema.name == schema.name]
        for name in names:
            schema.catch_up(name)
        found |= {schema.table(name): each for name, each in read_contents(schema, names).items()}
    for rollup in rollups:
        if rollup.table not in found:
            raise refusal(f"{rollup.label} was dropped during this run.", "Run again.")
    return found
