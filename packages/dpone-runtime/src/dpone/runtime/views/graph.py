"""The materialized views that a target's rows pass through, and the tables that they fill."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.plan import Table
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.client import ClickHouseError, Client
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.clickhouse.tables import TableInfo, describe_tables
from dpone.runtime.request import Request
from dpone.runtime.target.checks import require_replicated_alike
from dpone.runtime.views.query import Query
from dpone.runtime.views.renamed import require_views_moved

BYPASS = "sink.options.materialized_views: bypass"
_ACCESS_DENIED = 497


@dataclass(frozen=True)
class View:
    """It writes `into` a table, for each insert or, if `refreshable`, on a schedule."""

    name: Table
    into: Table
    query: Query
    refreshable: bool
    appends: bool


@dataclass(frozen=True)
class Feed:
    """A view that the target's rows reach from `source`, which its SQL calls `named`."""

    view: View
    named: Table
    source: Table


@dataclass(frozen=True)
class Rollup:
    """Any table that such views fill. `others` are the views that fill it from elsewhere."""

    schema: Schema
    info: TableInfo
    feeds: list[Feed]
    others: list[Table]

    @property
    def table(self) -> Table:
        return self.schema.table(self.info.name)

    @property
    def label(self) -> str:
        """Its name as one can type it in SQL. An inner table goes by its view's name."""
        table = self.feeds[0].view.name if is_inner(self.info.name) else self.table
        plain = all(part.isidentifier() for part in (table.schema_name, table.name))
        return str(table) if plain and str(table).isascii() else sql.table(table)


@dataclass(frozen=True)
class Graph:
    """Each of the `rollups` and `refreshable` views comes after those that it reads."""

    rollups: dict[Table, Rollup] = field(default_factory=dict)
    refreshable: tuple[Table, ...] = ()

    @property
    def stored(self) -> list[Rollup]:
        """A Null table only passes rows on."""
        return [each for each in self.rollups.values() if each.info.engine != "Null"]

    @property
    def first_feeds(self) -> list[Feed]:
        """Those that read the target itself."""
        feeds = (feed for rollup in self.rollups.values() for feed in rollup.feeds)
        return [feed for feed in feeds if feed.source not in self.rollups]

    def leading_to(self, rollup: Rollup) -> list[Rollup]:
        """The rollups that its rows pass through, and then itself."""
        sources = (self.rollups.get(feed.source) for feed in rollup.feeds)
        earlier = (each for source in sources if source for each in self.leading_to(source))
        return [*{each.table: each for each in earlier}.values(), rollup]


def is_inner(name: str) -> bool:
    return name.startswith(".inner")


def is_followed(request: Request) -> bool:
    """Whether views may read the target, and the pipeline leaves their work to dpone.

    Fails if one still reads it under an earlier name.
    """
    target = request.step.target
    wanted = target.materialized_views not in ("bypass", "fail")
    listing = request.catalogue.listing(request.client, target)
    if wanted and listing.loaded_as and listing.loaded_as != str(target.table):
        require_views_moved(request, listing.loaded_as)
    return wanted and listing.has_readers


def read_graph(request: Request) -> Graph:
    target = request.step.target
    views, readers = _read_views(request, target.table)
    feeds, reached = defaultdict[Table, list[Feed]](list), [target.table]
    for source in reached:
        # A view's name stands for its table.
        for named in (source, *(view.name for view in views.values() if view.into == source)):
            for name in readers.get(named, ()):
                if name not in views:
                    _require_dropped(request.client, name, named)
                elif not (view := views[name]).refreshable and _reads(view, named):
                    feeds[view.into].append(Feed(view, named, source))
                    reached += [view.into] * (view.into not in reached)
    try:
        sources = {table: [feed.source for feed in own] for table, own in feeds.items()}
        order = [table for table in TopologicalSorter(sources).static_order() if table in feeds]
    except CycleError as error:
        circle = ", ".join(map(str, error.args[1][1:]))
        raise refusal(f"Views pass rows round in a circle: {circle}.", "Drop one.") from None
    rollups = _describe(request, {table: feeds[table] for table in order}, views.values())
    return Graph(rollups, _refreshable(views.values(), set(reached)))


def tables_behind(
    client: Client, tables: Collection[Table], known: Mapping[Table, set[Table]] | None = None
) -> dict[Table, set[Table]]:
    """For each, all whose rows reach it through views, or by `known` sources of a table."""
    sources = defaultdict[Table, set[Table]](set, known or {})
    for database, name, uuid, create, select in client.query(
        "SELECT database, name, toString(uuid), create_table_query, as_select FROM system.tables"
        " WHERE engine IN ('MaterializedView', 'View') AND lower(database) != 'information_schema'"
    ):
        view = _view(
            Table(schema_name=database, name=name), uuid, create.removesuffix(select), select
        )
        sources[view.name].add(view.into)
        sources[view.into].update(view.query.tables)
    found = {}
    for table in tables:
        reached = [table]
        for each in reached:
            reached += sources[each].difference(reached)
        found[table] = set(reached[1:])
    return found


def refusal(message: str, fix: str) -> DponeError:
    return failure("DPONE_MATERIALIZED_VIEW", message, fix, stage="publish", exit_code=Exit.SAFETY)


def _require_dropped(client: Client, view: Table, table: Table) -> None:
    """A renamed table lists its views until the server restarts, even those dropped since."""
    try:
        if not client.query(f"EXISTS TABLE {sql.table(view)}")[0][0]:
            return
    except ClickHouseError as error:
        if error.number != _ACCESS_DENIED:
            raise
    raise refusal(
        f"The view {view} reads {table}, and dpone's user may not see it.",
        f"Grant that user its rights on {view.schema_name} too, or set {BYPASS}.",
    )


def _reads(view: View, table: Table) -> bool:
    """A renamed table may list a dropped view whose name a view of another table has taken."""
    return table in view.query.tables or not view.query.tables


def _read_views(
    request: Request, target: Table
) -> tuple[dict[Table, View], dict[Table, list[Table]]]:
    """Every materialized view, and for each table those that an insert into it fires."""
    views, readers = {}, {}
    for database, name, uuid, engine, create, select, fired in request.client.query(
        "SELECT database, name, toString(uuid), engine, create_table_query, as_select,"
        " arrayZip(dependencies_database, dependencies_table) FROM system.tables"
        " WHERE engine = 'MaterializedView' OR notEmpty(dependencies_table)"
    ):
        table = Table(schema_name=database, name=name)
        readers[table] = [Table(schema_name=d, name=n) for d, n in sorted(fired)]
        if engine == "MaterializedView":
            views[table] = _view(table, uuid, create.removesuffix(select), select)
    # A table that was dropped has no row to name its views, and they still wait for it.
    listed = {name for names in readers.values() for name in names}
    waiting = (view for view in views.values() if view.name not in listed)
    readers.setdefault(target, [v.name for v in waiting if v.query.tables[:1] == [target]])
    return views, readers


def _view(name: Table, uuid: str, heading: str, select: str) -> View:
    tokens = Query(heading.partition(" (`")[0]).tokens
    words = [token.text for token in tokens]
    into = Table(schema_name=name.schema_name, name=f".inner_id.{uuid}")
    if "TO" in words and words[(at := words.index("TO")) + 2] == ".":
        into = Table(schema_name=tokens[at + 1].value, name=tokens[at + 3].value)
    return View(name, into, Query(select), "REFRESH" in words, "APPEND" in words)


def _describe(
    request: Request, feeds: dict[Table, list[Feed]], views: Collection[View]
) -> dict[Table, Rollup]:
    names = {table.schema_name for table in feeds}
    schemas = {name: request.catalogue.schema(request.client, name) for name in names}
    infos = {
        name: describe_tables(schema, [each.name for each in feeds if each.schema_name == name])
        for name, schema in schemas.items()
    }
    rollups = {}
    for table, own in feeds.items():
        schema, writes = schemas[table.schema_name], f"The view {own[0].view.name} writes into"
        if not table.schema_name.startswith(request.database_prefix):
            raise refusal(
                f"{writes} {table}, which is outside this environment's database_prefix.",
                f"Make it write into a database that starts with {request.database_prefix}, or"
                f" run: DROP VIEW {sql.table(own[0].view.name)}",
            )
        if not (info := infos[table.schema_name].get(table.name)):
            raise refusal(
                f"{writes} {table}, which is missing, or hidden from dpone's user.",
                "Create that table or grant the rights on it, or drop the view.",
            )
        if info.family.endswith("MergeTree"):
            require_replicated_alike(schema, info)
        elif info.engine != "Null":
            raise refusal(
                f"{writes} {table}, whose {info.engine} engine cannot take rows exactly once.",
                f"Point the view at a MergeTree table, or let it miss the rows with {BYPASS}.",
            )
        ours = {feed.view.name for feed in own}
        others = [view.name for view in views if view.into == table and view.name not in ours]
        rollups[table] = Rollup(schema, info, own, others)
    return rollups


def _refreshable(views: Collection[View], changed: set[Table]) -> tuple[Table, ...]:
    """One that APPENDs takes snapshots, and an extra one would be extra rows."""
    reads: dict[View, list[Table]] = {}
    changed |= {view.name for view in views if view.into in changed}
    waiting = [view for view in views if view.refreshable and not view.appends]
    while more := [v for v in waiting if v not in reads and changed & {*v.query.tables}]:
        reads |= {view: view.query.tables for view in more}
        changed |= {table for view in more for table in (view.name, view.into)}
    earlier = {
        view.name: [v.name for v in reads if v != view and {v.name, v.into} & {*tables}]
        for view, tables in reads.items()
    }
    try:
        return tuple(TopologicalSorter(earlier).static_order())
    except CycleError:
        return tuple(earlier)
