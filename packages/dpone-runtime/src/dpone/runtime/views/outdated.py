"""Notices that a hook's `CREATE VIEW IF NOT EXISTS` found a view with other SQL, and did nothing.

After an edit, or the renaming of its table, such a view would go on with the old rows for ever.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing

from dpone.contracts.errors import Exit, failure
from dpone.contracts.lexer import Token, tokenize
from dpone.contracts.plan import Table
from dpone.contracts.writes import effect_of
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.client import Client

_OPENING = re.compile(r"CREATE (MATERIALIZED )?VIEW IF NOT EXISTS ")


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
    for schema, default, stored, formatted in client.query(
        f"SELECT database, currentDatabase(), as_select, formatQuery({sql.literal(statement)})"
        f" FROM system.tables WHERE database = {database} AND name = {sql.literal(named.name)}"
        " AND engine IN ('View', 'MaterializedView')"
    ):
        selects = (tokenize(stored, "clickhouse"), _select(tokenize(formatted, "clickhouse")))
        # Some versions put each WITH query in the place of its name, which changes the order.
        ordered = all(token.word != "WITH" for token in selects[1])
        if _alike(*(_terms(each, default, {}) for each in selects), ordered=ordered):
            continue
        aliases, replaced = _functions(client)
        has, wants = (_terms(each, default, aliases) for each in selects)
        if not _alike(has, wants, ordered=ordered) and replaced.isdisjoint(wants):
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


def _select(tokens: Sequence[Token]) -> Sequence[Token]:
    start = next(at for at, each in enumerate(tokens) if each.word == "AS" and not each.depth)
    commented = tokens[-2].word == "COMMENT" and tokens[-1].kind == "string"
    return tokens[start + 1 : -2 if commented else None]


def _alike(has: list[str], wants: list[str], *, ordered: bool) -> bool:
    return has == wants if ordered else set(has) == set(wants)


def _terms(tokens: Sequence[Token], default: str, aliases: Mapping[str, str]) -> list[str]:
    """What a SELECT is made of, apart from what the server changes as it stores one.

    It adds the default database and brackets, and gives functions their main names.
    """
    terms = []
    for token in tokens:
        term = token.value.removeprefix(f"{default}.").lower()
        if token.kind == "string" and "." not in token.text:
            terms.append(token.text)
        elif term not in (default.lower(), *"().", "as"):
            terms.append(aliases.get(term, term))
    return terms


def _functions(client: Client) -> tuple[dict[str, str], set[str]]:
    """The main name of each alias, and the functions whose calls a stored view no longer shows."""
    rows = client.query(
        "SELECT lower(name), lower(alias_to) FROM system.functions"
        " WHERE alias_to != '' OR create_query != ''"
    )
    aliases = {name: main for name, main in rows if main}
    return aliases, {"currentdatabase", *(name for name, main in rows if not main)}
