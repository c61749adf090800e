"""Finds the tables that a query reads."""

import re
from collections.abc import Sequence

from dpone.contracts.connectors import connector
from dpone.contracts.lexer import Dialect, Token
from dpone.contracts.plan import Table
from dpone.manifest.sql.tokens import words

_AFTER_FROM = words(
    "ARRAY EXCEPT FETCH FOR GROUP HAVING INTERSECT LIMIT OFFSET ORDER PREWHERE QUALIFY SELECT "
    "SETTINGS UNION USING WHERE WINDOW WITH"
)
_LOOKUP = re.compile(r"DICT(GET|HAS|ISIN)\w*|JOINGET\w*|DICTIONARY")


def tables_read(tokens: Sequence[Token], dialect: Dialect) -> set[Table]:
    """A table that is named without its schema has an empty `schema_name`."""
    spelt = [*(token.word for token in tokens), "", "", ""]
    found: set[tuple[str, ...]] = set()
    tested: set[tuple[str, ...]] = set()
    defined: set[str | None] = set()
    aliases: set[str | None] = set()  # Of tables, as against those of columns.
    clickhouse = connector(dialect).syntax.grammar == "clickhouse"
    # For each open bracket: whether a query stands in it, and whether its FROM clause is running.
    querying, listing = {0: True}, {0: False}
    for index, token in enumerate(tokens):
        word, depth, before = token.word, token.depth, spelt[index - 1]
        if word in ("(", "[", "{"):
            querying[depth + 1] = listing[depth + 1] = False
        elif before == ".":
            continue
        elif word == "SELECT":
            querying[depth], listing[depth] = True, False
        elif word == "FROM" and (querying[depth] or before == "(") and before != "DISTINCT":
            listing[depth] = True
            found.add(_name_at(tokens, index + 1, dialect))
        elif (word == "JOIN" and before != "ARRAY") or (word == "," and listing[depth]):
            found.add(_name_at(tokens, index + 1, dialect))
        elif word in _AFTER_FROM and not (word in ("USING", "WITH") and spelt[index + 1] == "("):
            listing[depth] = False
        elif clickhouse and word == "IN":
            bracketed = spelt[index + 1 : index + 6 : 2] == ["(", ".", ")"]
            tested.add(_name_at(tokens, index + 1 + bracketed, dialect))
        elif clickhouse and spelt[index + 1] == "(" and _LOOKUP.fullmatch(word):
            if tokens[index + 2].kind == "string":
                found.add(tuple(tokens[index + 2].value.split(".")))
        elif (
            spelt[index + 1 : index + 3] == ["AS", "("]
            or before == "AS"
            or (listing[depth] and before not in ("FROM", "JOIN", ",") and spelt[index + 1] != ".")
        ):
            defined.add(token.name)
            if listing[depth] or before != "AS":
                aliases.add(token.name)
    # `x IN a.b` and `x IN (a.b)` read a table, unless `a` is itself a table of the query.
    aliases |= {name[-1] for name in found if name}
    found |= {name for name in tested if len(name) == 2 and name[0] not in aliases}
    return {
        Table(schema_name=name[-2] if len(name) > 1 else "", name=name[-1])
        for name in found
        if len(name) > 1 or (name and name[0] not in defined)
    }


def _name_at(tokens: Sequence[Token], index: int, dialect: Dialect) -> tuple[str, ...]:
    """The dotted name that starts here; empty for a subquery or a table function."""
    parts = []
    while index < len(tokens) and (name := tokens[index].name) is not None:
        folded = connector(dialect).syntax.lowers_bare_names and tokens[index].kind == "word"
        parts.append(name.lower() if folded else name)
        following = tokens[index + 1].word if index + 1 < len(tokens) else ""
        if following != ".":
            return () if following == "(" else tuple(parts)
        index += 2
    return ()
