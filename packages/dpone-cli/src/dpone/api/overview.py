"""Reads the state of a project's tables from their servers, for `status` and for the site."""

from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path

from dpone.api.health import ProcessHealth, judge, never_run
from dpone.api.lineage import Lineage, Process
from dpone.api.running import in_environment
from dpone.contracts.bindings import Bindings
from dpone.contracts.errors import DponeError, Exit, Problem
from dpone.contracts.plan import ConnectionRef, Table
from dpone.gitops.build import Build, CompiledPipeline
from dpone.gitops.dependencies import Dependencies
from dpone.gitops.dependencies import Node as ProcessId
from dpone.gitops.plan import plan_of
from dpone.manifest.authoring import compile_file
from dpone.manifest.project import Project
from dpone.manifest.references import discover
from dpone.runtime.clickhouse.client import Client
from dpone.runtime.clickhouse.connect import connect
from dpone.runtime.connections.resolve import resolve
from dpone.runtime.inspect.history import LoadHistory, read_histories
from dpone.runtime.inspect.status import Status, read_status
from dpone.runtime.inspect.unowned import UnownedTable, read_gone, read_unowned
from dpone.runtime.target.catalogue import Catalogue
from dpone.runtime.views.graph import tables_behind

_ROLLUPS = "SELECT database, name FROM system.tables WHERE engine = 'MaterializedView'"


@dataclass
class Overview:
    """`health` covers the `selected` processes and all that is upstream of them.

    `errors` are those of the connections that gave nothing, and `unused` the embedded folders
    that do not exist yet. `gone` are tables that are still read, though no longer loaded or there.
    """

    lineage: Lineage
    selected: list[ProcessId]
    health: dict[ProcessId, ProcessHealth] = field(default_factory=dict)
    histories: dict[ProcessId, LoadHistory] = field(default_factory=dict)
    columns: dict[ProcessId, dict[str, str]] = field(default_factory=dict)
    unowned: list[UnownedTable] = field(default_factory=list)
    gone: set[Table] = field(default_factory=set)
    errors: dict[ConnectionRef, DponeError] = field(default_factory=dict)
    unused: list[ConnectionRef] = field(default_factory=list)

    @property
    def warnings(self) -> list[Problem]:
        return [p.as_warning(exit_code=Exit.OK) for e in self.errors.values() for p in e.problems]


def read_overview(
    project: Project,
    build: Build,
    bindings: Bindings | None,
    *,
    whole: bool,
    impatient: bool = False,
    max_age: timedelta | None = None,
) -> Overview:
    """With no `bindings`, only the lineage. An `impatient` read gives up on a slow server."""
    pipelines = build.pipelines if whole else _all_that_compile(project)
    if bindings and not whole:
        pipelines = in_environment(project, Build(pipelines), bindings.environment)[0].pipelines
    selected = [(pipeline.plan.pipeline, step.name) for pipeline, step in build.selected_steps]
    found = Overview(Lineage(pipelines), selected)
    if not bindings:
        return found
    statuses: dict[ProcessId, Status | None] = {}
    # A server may tell of views that bring more processes upstream.
    while unread := _unread(found, statuses):
        ref = unread[0].step.target.connection
        own = [each for each in unread if each.step.target.connection == ref]
        try:
            if client := _connect(ref, bindings, impatient):
                with closing(client):
                    statuses |= _read(client, ref, found, statuses)
            else:
                found.unused.append(ref)
                statuses |= {each.id: never_run(each) for each in own}
                found.histories |= {each.id: LoadHistory() for each in own}
        except DponeError as error:
            found.errors[ref] = error
            statuses |= {each.id: None for each in own}
    # The tables of a pipeline that does not compile still have an owner.
    if not whole and len(pipelines) < len(discover(project)):
        found.unowned.clear()
    left = found.gone | {each.table for each in found.unowned}
    keys = {key for key, dataset in found.lineage.datasets.items() if dataset.table in left}
    found.health = judge(found.lineage, statuses, found.histories, keys, max_age)
    if not whole:
        found.unowned.clear()
    return found


def _all_that_compile(project: Project) -> tuple[CompiledPipeline, ...]:
    """A selected table's health depends on pipelines that are not selected."""
    found = {}
    for path in discover(project):
        with suppress(DponeError):
            compilation = compile_file(project, path)
            found[str(compilation.pipeline_id)] = compilation
    links = Dependencies(found, {})
    return tuple(
        CompiledPipeline(c.pipeline_id, c.source_path, c, plan_of(c, project, links), (), {}, None)
        for c in map(found.__getitem__, links.order)
    )


def _unread(found: Overview, read: Collection[ProcessId]) -> list[Process]:
    wanted = found.lineage.with_upstream(found.selected).difference(read)
    return [each for id, each in found.lineage.processes.items() if id in wanted]


def _connect(ref: ConnectionRef, bindings: Bindings, impatient: bool) -> Client | None:
    """None for an embedded folder that no run has made."""
    endpoint = resolve(ref, bindings)
    if endpoint.embedded and not Path(endpoint.embedded, "metadata").exists():
        return None
    if impatient:
        waits = {} if endpoint.embedded else {"send_receive_timeout": "10"}
        endpoint = replace(endpoint, options={**endpoint.options, **waits, "connect_timeout": "3"})
    return connect(endpoint, readonly=True)


def _read(
    client: Client, ref: ConnectionRef, found: Overview, read: Collection[ProcessId]
) -> dict[ProcessId, Status]:
    lineage = found.lineage
    views = [each.table for each in lineage.datasets.values() if each.table and not each.writers]
    views += (Table(schema_name=database, name=name) for database, name in client.query(_ROLLUPS))
    for view, behind in tables_behind(client, views).items() if views else ():
        lineage.add_view(ref, view, behind)
    own = [each for each in _unread(found, read) if each.step.target.connection == ref]
    catalogue, statuses = Catalogue(each.step.target for each in own), {}
    histories = read_histories(client, catalogue, [(each.id[0], each.step) for each in own])
    for each, history in zip(own, histories, strict=True):
        statuses[each.id] = read_status(client, catalogue, each.id[0], each.step, history)
        listing = catalogue.listing(client, each.step.target)
        columns = info.columns if (info := listing.info or listing.view) else {}
        found.columns[each.id] = {name: column.type.text for name, column in columns.items()}
        found.histories[each.id] = history
    # Whatever connection loads a table of that name may be this server under another name.
    taken = {each.step.target.table for each in lineage.processes.values()}
    here = (each for each in lineage.datasets.values() if each.connection == ref.name)
    unloaded = {each.table for each in here if each.table} - taken
    for database in sorted({each.step.target.state_schema for each in own}):
        taken |= {each.table for each in found.unowned}
        found.unowned += read_unowned(client, catalogue, database, taken)
        found.gone |= read_gone(client, catalogue, database, unloaded)
    return statuses
