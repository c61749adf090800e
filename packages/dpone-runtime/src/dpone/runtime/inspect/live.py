"""Tries what a run of one step would need, and moves no row."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from dpone.contracts.bindings import Bindings
from dpone.contracts.errors import DponeError, Exit, Problem, failure
from dpone.contracts.plan import (
    ConnectionRef,
    Step,
    StoredSource,
    Table,
)
from dpone.contracts.run import RunOptions
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.clickhouse.tables import uuid_of
from dpone.runtime.clickhouse.types import holds
from dpone.runtime.extract.destination import destination
from dpone.runtime.extract.extract import check_plan, empty_source, find_shape
from dpone.runtime.extract.lineage import added_types
from dpone.runtime.extract.mask_changes import known_columns
from dpone.runtime.extract.shape import Shape, choose_columns, require, require_type
from dpone.runtime.extract.staging_table import require_same_keys
from dpone.runtime.inspect import logs
from dpone.runtime.request import Reporter, Request, blank_report
from dpone.runtime.sources import interval, registry
from dpone.runtime.sources.changes import ChangeSource
from dpone.runtime.sources.log import not_set_up
from dpone.runtime.sources.mapped import ColumnMap, WantedTypes
from dpone.runtime.sources.own_target import with_empty_target
from dpone.runtime.sources.registry import ledger_of
from dpone.runtime.sources.scan import Scan
from dpone.runtime.sources.source import Column
from dpone.runtime.strategies import choose_strategy
from dpone.runtime.target.checks import require_swappable
from dpone.runtime.target.state import TargetState
from dpone.runtime.views.graph import is_followed, read_graph
from dpone.runtime.views.model import is_view, require_replaceable
from dpone.runtime.worker import Worker

Keys = tuple[str | int, ...]

_READING, _WRITING = ("source", "options"), ("sink", "options")


@dataclass(frozen=True)
class Finding:
    """A problem with these keys of a process, or with a connection that many may share."""

    keys: Keys
    problem: Problem
    of_connection: bool = False


def try_step(
    worker: Worker, pipeline: str, step: Step, upstream: Collection[Table]
) -> list[Finding]:
    """`upstream` are the tables that a run would load before this step."""
    trial, target = _Trial(worker, interval.bind(step, interval.ANY_INTERVAL)), None
    if trial.reaches("sink", step.target.connection):
        with trial.at("sink", "table"):
            reporter = Reporter(blank_report(pipeline, step), lambda _: None)
            request = worker.request(trial.step, RunOptions(), reporter)
            listing = request.catalogue.listing(request.client, step.target)
            target = (
                request,
                TargetState.of(listing.info, listing.entry, request.writer_name, step.target),
            )
            if is_view(request):
                target = None
                require_replaceable(request, listing)
            elif listing.info:
                require_swappable(_schema(request), listing.info, listing.feeders, step.target)
            if is_followed(request):
                read_graph(request)
            if not request.client.query("CHECK GRANT SHOW TABLES, SHOW COLUMNS ON *.*")[0][0]:
                trial.warn(
                    (
                        "sink",
                        "connection_id" if step.target.connection.airflow else "connection_ref",
                    ),
                    "DPONE_TABLES_HIDDEN",
                    "dpone's user cannot see every definition, so a run may miss a dictionary or a"
                    " refreshable view that reads a target, or a view that writes into one.",
                    "Grant that user SHOW TABLES, SHOW COLUMNS ON *.*",
                    of_connection=True,
                )
    for source in trial.step.source.stored:
        if all(trial.reaches("source", ref) for ref in source.connections):
            keys = ("source", *source.written_at)
            with trial.at(*keys):
                if not trial.awaits(source, keys, upstream):
                    trial.read(source, keys, target)
    if not worker.sessions.dead.keys() & step.connections:
        with trial.at(*_READING, "hooks"):
            registry.require_hooks(step, worker.sessions.bindings)
        with trial.at(*_READING, "changes"):
            if not any(found.problem.severity == "error" for found in trial.findings):
                _require_log(step, worker.sessions.bindings)
    return [_excused(each) if step.pre_hooks else each for each in trial.findings]


def _require_log(step: Step, bindings: Bindings) -> None:
    for script in logs.set_up([step], bindings, apply=False):
        if script.errors:
            raise DponeError(*script.errors)
        if script.statements:
            raise not_set_up(step.source.table, f"it still needs `{'; '.join(script.statements)}`")


def _schema(request: Request) -> Schema:
    return request.catalogue.schema(request.client, request.step.target.table.schema_name)


def _excused(found: Finding) -> Finding:
    if found.problem.code != "DPONE_SOURCE_TABLE_MISSING":
        return found
    message = f"{found.problem.message} A pre_hook may create it, and none was run."
    return replace(found, problem=found.problem.as_warning(message=message, exit_code=Exit.OK))


class _Trial:
    def __init__(self, worker: Worker, step: Step) -> None:
        self.sessions, self.step = worker.sessions, step
        self.plan = choose_strategy(step, RunOptions()).reading
        self.findings: list[Finding] = []

    @contextmanager
    def at(self, *keys: str | int, of_connection: bool = False) -> Iterator[None]:
        try:
            yield
        except DponeError as error:
            self.findings += (Finding(keys, problem, of_connection) for problem in error.problems)

    def warn(
        self, keys: Keys, code: str, message: str, fix: str, *, of_connection: bool = False
    ) -> None:
        [problem] = failure(code, message, fix, stage="check", exit_code=Exit.OK).problems
        warning = problem.as_warning()
        self.findings.append(Finding(keys, warning, of_connection))

    def reaches(self, side: str, ref: ConnectionRef) -> bool:
        key = "connection_id" if ref.airflow else "connection_ref"
        with self.at(side, key, of_connection=True):
            (self.sessions.target if side == "sink" else self.sessions.source)(ref)
        return ref not in self.sessions.dead

    def read(
        self, source: StoredSource, keys: Keys, target: tuple[Request, TargetState] | None
    ) -> None:
        step, shape = self.step, None
        with self.sessions.reader(source) as opened:
            reader = opened
            if target and not target[1].info:
                reader = with_empty_target(opened, target[0].client.endpoint, step.target, None)
            described = reader.describe(WantedTypes(step, step.target.column_types))
            # What a Python step makes of its inputs is known only by running it.
            if source is not step.source:
                return
            columns = self._columns(described) if described else ()
            if target and (columns or not described):
                request, state = target
                with self.at("sink", "table"):
                    loaded: ChangeSource = (scan := Scan(reader, step, request.client.endpoint))
                    if with_ledger := ledger_of(reader):
                        loaded = with_ledger(scan, destination(request, self.plan, state))
                    loaded = request.columns.wrap(loaded, known_columns(step.target, state))
                    shape = find_shape(request, self.plan, loaded, state)
        if columns and reader is opened:
            with self.at(*((*_READING, "custom_predicate") if source.predicate else keys)):
                self.sessions.try_reading(source, columns)
        if target and shape:
            self._fit(*target, shape)
        if not described and self.plan.replaces and not step.target.strategy.allow_empty:
            raise empty_source(step)

    def awaits(self, source: StoredSource, keys: Keys, upstream: Collection[Table]) -> bool:
        for ref, table in source.tables if source.as_query() else ():
            client = self.sessions.source(ref)
            if table in upstream and not uuid_of(Schema(client, table.schema_name, ""), table.name):
                message = f"The source was not tried: it reads {table}, which is not loaded yet."
                self.warn(keys, "DPONE_SOURCE_UNTRIED", message, "Check again after the first run.")
                return True
        return False

    def _columns(self, described: Sequence[Column]) -> Sequence[Column]:
        """Where a run stops at the first wrong name or type, this notes each."""
        source, before = self.step.source, len(self.findings)
        if self.step.target.maps_columns:
            with self.at(*_WRITING):
                return ColumnMap(self.step, self.sessions.bindings).to_read(described)
            return ()
        for keys, name in _named(self.step):
            with self.at(*keys):
                label = "a gate" if keys[0] == "quality" else str(keys[2])
                require([name], label, described)
        for column in described:
            chosen = source.columns is None or column.name in source.columns
            if chosen and column.name not in source.exclude_columns:
                with self.at("source", "table"):
                    require_type(column)
        return choose_columns(self.step, described) if len(self.findings) == before else ()

    def _fit(self, request: Request, state: TargetState, shape: Shape) -> None:
        schema, target = _schema(request), self.step.target
        with self.at(*_READING, "incremental_column"):
            check_plan(request, self.plan, shape)
        row = ", ".join(
            f"materialize(defaultValueOfTypeName({sql.literal(of.text)})) AS {sql.name(name)}"
            for name, of in shape.columns.items()
        )
        if state.info is None or (self.plan.replaces and state.own):
            parts = {"order_by": target.order_by or (), "partition_by": [target.partition_by]}
            for option, expressions in parts.items():
                for text in (text for text in expressions if text and text not in shape.columns):
                    with self.at(*_WRITING, option):
                        schema.client.query(f"DESCRIBE (SELECT {text}\n FROM (SELECT {row}))")
        else:
            with self.at(*_WRITING):
                require_same_keys(schema, target, state)
        for field in shape.fields:
            proven = field.declared or field.source.unchecked or field.type.name == "String"
            if not (proven or holds(field.type, field.source_type)):
                self.warn(
                    ("sink", "table"),
                    "DPONE_TYPE_NARROWER",
                    f"{field.name} is a {field.source.source_type} in the source and a"
                    f" {field.type.base} in {target.table}. A value that does not fit stops a run.",
                    f"Set sink.options.column_types.{field.name} to {field.source_type.base}.",
                )


def _named(step: Step) -> Iterator[tuple[Keys, str]]:
    """Each source column that the process names, with the place where it does."""
    source, target = step.source, step.target
    policies = target.on_out_of_range
    places: tuple[tuple[Keys, Collection[str]], ...] = (
        ((*_READING, "columns"), source.columns or ()),
        ((*_READING, "exclude_columns"), source.exclude_columns),
        ((*_READING, "incremental_column"), [source.cursor] if source.cursor else []),
        (("sink", "strategy", "unique_key"), target.strategy.unique_key),
        ((*_WRITING, "column_types"), target.column_types),
        ((*_WRITING, "on_out_of_range"), policies if isinstance(policies, dict) else ()),
        *((("quality", "gates", n), gate.columns) for n, gate in enumerate(step.gates)),
    )
    for keys, names in places:
        yield from ((keys, name) for name in names if name not in added_types(target))
