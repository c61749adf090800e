"""Notices that a hook's `CREATE VIEW IF NOT EXISTS` found a view with other SQL, and did nothing.

After an edit, or the renaming of its table, such a view would go on with the old rows for ever.
"""

import re
import secrets
from collections.abc import Callable, Iterable
from contextlib import closing

from dpone.contracts.errors import Exit, failure
from dpone.contracts.lexer import tokenize
from dpone.contracts.plan import Table
from dpone.contracts.writes import effect_of
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.client import Client

_OPENING = re.compile(r"CREATE (MATERIALIZED )?VIEW IF NOT EXISTS ")
_TRIAL = "__dpone_trial_"


def require_as_written(statements: Iterable[str], connect: Callable[[], Client]) -> None:
    """Call it after the statements have run."""
    creating = [each for each in statements if _OPENING.match(_outer_words(each))]
    if creating:
        with closing(connect()) as client:
            for statement in creating:
                _check(client, statement)


def _check(client: Client, statement: str) -> None:
    [named] = effect_of(statement).creates
    database = sql.literal(named.schema_name) if named.schema_name else "currentDatabase()"
    for schema, has, formatted in client.query(
        f"SELECT database, as_select, formatQuerySingleLine({sql.literal(statement)})"
        f" FROM system.tables WHERE database = {database} AND name = {sql.literal(named.name)}"
        " AND engine IN ('View', 'MaterializedView')"
    ):
        if has == (wants := _select(formatted)) or has == (wants := _stored(client, schema, wants)):
            continue
        # Another version of the server may have stored the view.
        if _parsed(client, wants) not in (
            _parsed(client, has),
            _parsed(client, _stored(client, schema, has)),
        ):
            view = Table(schema_name=schema, name=named.name)
            raise failure(
                "DPONE_VIEW_OUTDATED",
                f"The view {view} has other SQL than the hook gives, and IF NOT EXISTS keeps it.",
                f"{_renewal(statement, view)} To keep the view as it is, give the hook its SQL,"
                f" which this shows: SHOW CREATE TABLE {sql.table(view)}",
                stage="hooks",
                exit_code=Exit.SAFETY,
            )


def _renewal(statement: str, view: Table) -> str:
    heading = _outer_words(statement).partition(" AS ")[0].split()
    if "MATERIALIZED" not in heading:
        return "Write CREATE OR REPLACE VIEW in the hook."
    commands = f"`DROP VIEW {view}`"
    if "TO" in heading:
        commands += f" and `TRUNCATE TABLE {effect_of(statement).changes[1]}`"
    return (
        f"If its table still has all that it should count, run {commands}, and load until the"
        " rollup is filled: one run with POPULATE, and two without."
    )


def _outer_words(statement: str) -> str:
    return " ".join(each.word for each in tokenize(statement, "clickhouse") if not each.depth)


def _select(statement: str) -> str:
    tokens = tokenize(statement, "clickhouse")
    start = next(each.end for each in tokens if each.word == "AS" and not each.depth)
    commented = tokens[-2].word == "COMMENT" and tokens[-1].kind == "string"
    return statement[start : tokens[-2].start if commented else None].strip()


def _stored(client: Client, schema: str, select: str) -> str:
    """The SELECT as the server stores it, with the default database and functions' main names.

    A view is made for that. Since it lists a column, the server does not look at what it reads.
    """
    name = f"{_TRIAL}{secrets.token_hex(6)}"
    client.command(f"CREATE VIEW {sql.name(schema)}.{name} (unused UInt8) AS {select}")
    # Those of runs that were killed go too.
    found = dict(
        client.query(
            f"SELECT name, as_select FROM system.tables WHERE database = {sql.literal(schema)}"
            f" AND startsWith(name, '{_TRIAL}')"
            f" AND (name = '{name}' OR metadata_modification_time < now() - INTERVAL 1 HOUR)"
        )
    )
    for each in found:
        client.command(f"DROP VIEW IF EXISTS {sql.name(schema)}.{sql.name(each)}")
    return str(found[name])


def _parsed(client: Client, select: str) -> tuple[object, list[str]]:
    """Recent servers store needless brackets. The tree has none, but lacks words such as DESC."""
    words = [each.text for each in tokenize(select, "clickhouse") if each.word not in ("(", ")")]
    return client.query(f"EXPLAIN AST {select}"), words
