"""`database_prefix`: turns a plan into one that writes only the environment's own databases."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from dpone.contracts.bindings import Bindings, Prefix
from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.plan import ConnectionRef, Hook, Plan, Step, Table
from dpone.contracts.redirect import DatabaseOf, redirected, redirected_sql, unfollowed
from dpone.contracts.writes import effect_of, tables_written
from dpone.runtime.connections.resolve import resolve


def prefixed(plan: Plan, bindings: Bindings) -> Plan:
    """Call it once, where a plan meets its bindings. All that follows sees only real names."""
    if not bindings.prefix:
        return plan
    # The bindings beside a pack may be older than the pack.
    prefix = bindings.prefix.including(tables_written(plan.steps))
    database_of = _databases(prefix, bindings)

    def kept(hooks: Iterable[Hook]) -> tuple[Hook, ...]:
        return tuple(hook for hook in hooks if prefix.hooks.get(hook.id) != "skip")

    def moved(step: Step) -> Step:
        target = step.target
        table = Table(schema_name=prefix.text + target.table.schema_name, name=target.table.name)
        own = {"table": table, "state_schema": prefix.text + target.state_schema}
        hooks = {"pre_hooks": kept(step.pre_hooks), "post_hooks": kept(step.post_hooks)}
        changes = {"target": target.model_copy(update=own), **hooks}
        return redirected(step.model_copy(update=changes), database_of)

    return plan.model_copy(update={"steps": tuple(map(moved, plan.steps))})


def prefixed_sql(sql: str, ref: ConnectionRef, bindings: Bindings) -> str:
    prefix = bindings.prefix
    return redirected_sql(_databases(prefix, bindings), ref, sql) if prefix else sql


def require_followed(step: Step, bindings: Bindings) -> None:
    """Refuses a `prefixed` step whose source or gates may read a table without its prefix."""
    if not (prefix := bindings.prefix):
        return

    def check(ref: ConnectionRef, sql: str) -> str:
        for does, fix in _unfollowed(sql, ref, prefix, bindings):
            message = f"The SQL {does}, so it may read the rows of another environment."
            raise failure(
                "DPONE_SQL_UNPREFIXED", message, fix, stage="source", exit_code=Exit.SAFETY
            )
        return sql

    step.source.rewritten(check)
    for gate in step.gates:
        check(step.target.connection, gate.sql or "")


def _unfollowed(
    sql: str, ref: ConnectionRef, prefix: Prefix, bindings: Bindings
) -> Iterator[tuple[str, str]]:
    """What the SQL does that the prefix cannot follow, and the remedy."""
    for call, table in unfollowed(sql) if ref.is_clickhouse else ():
        if table is None:
            yield (
                f"computes the name in {call}",
                "Write the name out, as in 'shop.orders'. A Jinja expression may build it.",
            )
            continue
        database = table.schema_name or _default_database(ref, bindings)
        if prefix.covers(ref, Table(schema_name=database, name=table.name)):
            yield (
                f"names {database}.{table.name or '*'} in {call}",
                "Name the table with no host. If it is on another server, read it through a"
                " connection to that server.",
            )


def require_confined(hook: Hook, step: Step, bindings: Bindings) -> None:
    """Refuses a hook of a `prefixed` step that could change what other environments use."""
    if not (prefix := bindings.prefix):
        return
    allowed, file = prefix.hooks.get(hook.id) == "run", f"environments/{bindings.environment}.yaml"
    skip = f"In {file}, set `hooks: {{{hook.id}: skip}}`"
    either = f"{skip}, or `run` in place of `skip` if this environment may do that."

    def refusal(does: str, fix: str) -> DponeError:
        message = f"The hook {hook.id} {does}, which database_prefix does not keep apart."
        return failure("DPONE_HOOK_UNPREFIXED", message, fix, stage="hooks", exit_code=Exit.SAFETY)

    if not hook.connection.is_clickhouse:
        if not allowed:
            raise refusal(f"runs on the source {hook.connection.name}", either)
        return
    shared = {database for databases in prefix.tables.values() for database in databases}
    own = {step.target.table.schema_name, *(prefix.text + database for database in shared)}
    for statement in hook.statements:
        for does, fix in (
            () if allowed else _unfollowed(statement, hook.connection, prefix, bindings)
        ):
            raise refusal(does, f"{fix} {either}")
        effect = effect_of(statement)
        for table in effect.changes:
            database = table.schema_name or _default_database(hook.connection, bindings)
            changes = f"changes {'.'.join(filter(None, (database, table.name)))}"
            if database in shared:
                create = "Or create it in a hook, which makes it one of the project's tables."
                raise refusal(changes, f"{skip}. {create}" if table.name else f"{skip}.")
            if database not in own and not allowed:
                raise refusal(changes, either)
        if not (effect.known or allowed):
            raise refusal(f"runs `{' '.join(statement.split()[:3])} …`", either)


def _databases(prefix: Prefix, bindings: Bindings) -> DatabaseOf:
    default = cache(lambda ref: _default_database(ref, bindings))

    def database_of(ref: ConnectionRef, table: Table) -> str:
        database = table.schema_name or default(ref)
        is_own = prefix.covers(ref, Table(schema_name=database, name=table.name))
        return prefix.text + database if is_own else table.schema_name

    return database_of


def _default_database(ref: ConnectionRef, bindings: Bindings) -> str:
    with suppress(DponeError):  # The step that uses it will say what is wrong.
        return resolve(ref, bindings).database or "default"
    return "default"
