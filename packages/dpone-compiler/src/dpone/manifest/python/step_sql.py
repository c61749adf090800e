"""The ClickHouse SQL of one step, in which each input is a table by its port's name."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

from dpone.contracts.lexer import Dialect, Token, quoted
from dpone.contracts.plan import Table
from dpone.manifest.python.graph import OUTPUT, Computed
from dpone.manifest.python.sql_parameters import in_template, unmarked, with_literals_checked
from dpone.manifest.python.transformations import MISMATCH
from dpone.manifest.reading.marked import Mark
from dpone.manifest.reading.problems import Invalid, closest
from dpone.manifest.sql import statements
from dpone.manifest.sql.columns import unknown_columns
from dpone.manifest.sql.tables import tables_read
from dpone.manifest.sql.types import logical_type
from dpone.manifest.steps.scope import Scope
from dpone.manifest.steps.sql_text import render_sql


def step_sql(rows: Computed, scope: Scope) -> tuple[str, set[Table]] | None:
    """The query, and the other tables that it reads. None after reporting a mistake."""
    if rows.portable and not rows.of.sql:
        return rows.portable.statement(), set()
    text, mark = rows.of.sql[rows.output]
    start, problems = Mark(mark.path, mark.line), scope.inputs.problems
    values = {name: in_template(value) for name, value in rows.parameters.items()}
    found = render_sql(scope, text, start, "clickhouse", _query, values)
    if found is None:
        return None
    marked, (sql, tokens) = found
    rendered = replace(marked, sql=unmarked(marked.sql))
    known = {Table(schema_name="", name=port): of.names for port, of in rows.of.inputs.items()}
    unknown = list(unknown_columns(rendered.sql, "clickhouse", known))
    plain = {*rows.model.names} <= _plainly_selected(tokens)
    for mistake in unknown if unknown or plain else _missing_columns(rendered.sql, rows):
        rendered.note(mistake, problems)
    reads = tables_read(tokens, "clickhouse") - known.keys()
    for table in reads:
        if not table.schema_name:
            message = f"The SQL reads '{table.name}', which is no input of {rows.of.name}."
            fix = f"Use one of: {', '.join(rows.of.inputs)}. Name any other table with its schema."
            problems.add(MISMATCH, start, message, fix)
    # ClickHouse would fill an outer join with 0 and '', where the other engines give NULL.
    if any(token.word == "JOIN" for token in tokens):
        return f"SELECT * FROM ({sql}) SETTINGS join_use_nulls = 1", reads
    return sql, reads


def together(rows: Computed, scope: Scope) -> tuple[str, set[Table]] | None:
    """One query for several outputs. Each row fills the columns of its own, and no others."""
    selects, reads = [], set()
    for part in rows.parts:
        if not (found := step_sql(part, scope)):
            return None
        values = [f"'{part.output}' AS {OUTPUT}"]
        for each in rows.parts:
            for column in each.model.columns:
                nothing = "[]" if column.type.startswith("Array") else "NULL"
                if logical_type(column.type) == "object":  # It cannot be NULL.
                    nothing = "defaultValueOfTypeName({})".format(quoted(column.type, "'"))
                value = f"own.{quoted(column.name)}" if each is part else nothing
                values.append(f"{value} AS {quoted(each.shared_name(column.name))}")
        selects.append(f"SELECT {', '.join(values)} FROM ({found[0]}) AS own")
        reads |= found[1]
    return " UNION ALL ".join(selects), reads


def _query(marked: str, dialect: Dialect) -> tuple[str, list[Token]]:
    return statements.query(with_literals_checked(marked), dialect)


def _plainly_selected(tokens: Sequence[Token]) -> set[str | None]:
    """The names that end the items of the first SELECT. Most queries need no parse beyond this."""
    outer = [token for token in tokens if token.depth == tokens[0].depth]
    listed = takewhile(lambda pair: pair[0].word != "FROM", pairwise(outer))
    return {token.name for token, after in listed if after.word in (",", "FROM")}


def _missing_columns(sql: str, rows: Computed) -> list[Invalid]:
    """The model's columns that the query surely lacks. When unsure, it reports nothing."""
    import sqlglot
    from sqlglot import exp

    try:
        tree = sqlglot.parse_one(sql, read="clickhouse")
    except Exception:  # sqlglot reads less than a server does, and fails in ways of its own.
        return []
    if not isinstance(tree, exp.Query) or tree.find(exp.Columns, exp.Apply):
        return []
    if any(call.name == "untuple" for call in tree.find_all(exp.Anonymous)):
        return []
    given = {*tree.named_selects, *(each.sql("clickhouse") for each in tree.selects)}
    if any(each.is_star for each in tree.selects):
        ports, tables = rows.of.inputs, list(tree.find_all(exp.Table))
        if any(table.db or table.name not in ports for table in tables):
            return []
        given |= {name for table in tables for name in ports[table.name].names}
        given |= {each.alias for each in tree.find_all(exp.Alias)}
    spare = given - {*rows.model.names, "*"}
    return [
        Invalid(
            f"The SQL gives no column '{name}', which {rows.model.name} has.",
            _misspelt(name, spare),
            MISMATCH,
        )
        for name in rows.model.names
        if name not in given
    ]


def _misspelt(name: str, spare: set[str]) -> str:
    if found := closest(name, spare):
        return f"Write '{name}' for '{found}'."
    return f"Select it, with `AS {name}`."
