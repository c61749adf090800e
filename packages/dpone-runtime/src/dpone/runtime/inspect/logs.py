"""Sets up, removes and watches the sources' logs that `changes: log` reads."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import cast

from dpone.contracts.bindings import Bindings
from dpone.contracts.connectors import connector
from dpone.contracts.errors import DponeError, Problem
from dpone.contracts.model import Model
from dpone.contracts.plan import ConnectionRef, Step
from dpone.runtime.sources import registry
from dpone.runtime.sources.log import LoggedTable, LogModule, LogStatus, Script, log_name, log_names
from dpone.runtime.sources.mapped import ColumnMap


class ConnectionScript(Model):
    """The SQL for one connection. `applied` counts the statements that have run."""

    connection: str
    statements: tuple[str, ...] = ()
    applied: int = 0
    errors: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()


def logged_tables(
    steps: Iterable[Step],
    environment: str,
    key_of: Callable[[Step], tuple[str, ...]] = lambda _: (),
) -> dict[ConnectionRef, list[LoggedTable]]:
    found = defaultdict(list)
    for step in steps:
        source = step.source
        if source.changes == "log" and source.connection and source.table:
            name, key = log_name(step, environment), key_of(step)
            found[source.connection].append(LoggedTable(name, source.table, key))
    return dict(found)


def names_in_use(steps: Iterable[Step], environment: str) -> tuple[str, ...]:
    """How the name of each log that these steps read begins."""
    return tuple(t.name for tables in logged_tables(steps, environment).values() for t in tables)


def set_up(steps: Iterable[Step], bindings: Bindings, *, apply: bool) -> list[ConnectionScript]:
    def key_of(step: Step) -> tuple[str, ...]:
        """By the source's names."""
        if not step.target.maps_columns:
            return step.target.strategy.unique_key
        with registry.open_source(step.source, bindings) as reader:
            columns = ColumnMap(step, bindings).loaded(reader.describe({}))
        return tuple(
            columns[n].name if n in columns else n for n in step.target.strategy.unique_key
        )

    scripts = []
    for ref, tables in logged_tables(steps, bindings.log_owner, key_of).items():
        database = registry.database(ref, bindings)
        script = _module(database).log_setup(tables, database.endpoint)
        scripts.append(_run(database, script, apply=apply))
    return scripts


def drop(
    steps: Sequence[Step], keep: Sequence[Step], bindings: Bindings, *, apply: bool
) -> list[ConnectionScript]:
    """Leaves only what the steps to `keep` need, on the connections of `steps` and all listed."""
    # Two connections may name one database, so each keeps the tables of all.
    kept = [t for tables in logged_tables(keep, bindings.log_owner).values() for t in tables]
    scripts = []
    for ref in connections(steps, bindings):
        try:
            database, names = registry.database(ref, bindings), log_names(bindings.log_owner)
            script = _module(database).log_drop(names, kept, database.endpoint)
            scripts.append(_run(database, script, apply=apply))
        except DponeError as error:
            if ref in logged_tables(steps, bindings.log_owner):
                scripts.append(ConnectionScript(connection=ref.name, errors=error.problems))
            else:  # Most likely it never had a log.
                warnings = (p.as_warning() for p in error.problems)
                scripts.append(ConnectionScript(connection=ref.name, warnings=tuple(warnings)))
    return scripts


def connections(steps: Iterable[Step], bindings: Bindings) -> list[ConnectionRef]:
    """Those that may have a log: of these steps, and all that the environment lists."""
    listed = (ConnectionRef(name=name, type=of.type) for name, of in bindings.connections.items())
    used = (ref for step in steps for ref in step.source.connections)
    refs = {ref.name.upper(): ref for ref in (*listed, *used)}
    return [ref for ref in refs.values() if connector(ref.type).change_log]


def status(ref: ConnectionRef, bindings: Bindings) -> Sequence[LogStatus]:
    database = registry.database(ref, bindings)
    return _module(database).log_status(log_names(bindings.log_owner), database.endpoint)


def _module(database: registry.Database) -> LogModule:
    return cast(LogModule, database.module)


def _run(database: registry.Database, script: Script, *, apply: bool) -> ConnectionScript:
    applied, errors = 0, tuple(script.problems)
    try:
        for statement in script.statements if apply else ():
            database.execute([statement])
            applied += 1
    except DponeError as error:
        errors += error.problems
    name, statements = database.endpoint.name, tuple(script.statements)
    return ConnectionScript(connection=name, statements=statements, applied=applied, errors=errors)
