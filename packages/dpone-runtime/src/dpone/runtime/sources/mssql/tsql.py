"""Reads just enough of users' T-SQL to nest it, and to see its tables and their lock hints."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from dpone.contracts.errors import failure
from dpone.contracts.lexer import Token, tokenize
from dpone.contracts.plan import Table

_SET_OPERATORS = {"UNION", "EXCEPT", "INTERSECT"}
_CLAUSES = {"SELECT", "WHERE", "GROUP", "HAVING", "ORDER", "OPTION", "FOR", "WINDOW"}
# Each overrides the session's isolation level with one that can miss rows or see uncommitted ones.
_UNSAFE_HINTS = {
    "NOLOCK",
    "READUNCOMMITTED",
    "READPAST",
    "READCOMMITTED",
    "READCOMMITTEDLOCK",
    "REPEATABLEREAD",
}
_EXTERNAL = {"OPENQUERY", "OPENROWSET", "OPENDATASOURCE", "EXEC", "EXECUTE"}


class Relation(NamedTuple):
    """What a SELECT reads `FROM`, and the clauses that must stand before and after that SELECT."""

    source: str
    before: str = ""
    after: str = ""


def name(text: str) -> str:
    # SQL Server also reads ]] inside brackets, but Babelfish does not.
    return '"' + text.replace('"', '""') + '"' if "]" in text else f"[{text}]"


def table(of: Table) -> str:
    return f"{name(of.schema_name)}.{name(of.name)}"


def literal(text: str) -> str:
    return "N'" + text.replace("'", "''") + "'"


def tokens(sql: str) -> list[Token]:
    """The lexer's tokens, with each dotted name as one."""
    found: list[Token] = []
    depth = 0
    for token in tokenize(sql, "mssql"):
        last = found[-1] if found else None
        if (
            last
            and last.name is not None
            and not last.text[0].isdigit()
            and (token.word == "." or (token.name is not None and last.text.endswith(".")))
        ):
            found[-1] = last._replace(text=last.text + token.text, word="", end=token.end)
            continue
        # The lexer also counts braces, which could hide a parenthesis that closes nothing.
        if (depth := depth - (token.word == ")")) < 0:
            break
        found.append(token._replace(depth=depth))
        depth += token.word == "("
    if depth:
        # A predicate such as `a = 1) OR (b = 2` would otherwise slip out of the cursor's window.
        raise failure(
            "DPONE_SOURCE_QUERY_INVALID",
            "The parentheses of the source's query or predicate do not match.",
            "Close each parenthesis that the text opens, and no other.",
            stage="extract",
        )
    return found


def nested(sql: str) -> Relation:
    """A query as a derived table, which may hold no WITH, no OPTION and no idle ORDER BY."""
    outer = [token for token in tokens(sql) if token.depth == 0 and token.text != ";"]
    start = first = outer[0].start if outer else 0
    if outer and outer[0].word == "WITH":
        bodies = (b for a, b in pairwise(outer) if a.text == ")" and b.word not in (",", "AS"))
        start = next((token.start for token in bodies), first)
    at = {token.word: token.start for token in outer if token.start >= start}
    option = at.get("OPTION", len(sql))
    order = at.get("ORDER", option)
    # OFFSET is not a reserved word, and so may be a column.
    pages = order < at.get("OFFSET", 0) < max(at.get("ROW", 0), at.get("ROWS", 0))
    # After a set operator, ORDER BY belongs to the whole, and a TOP only to its own branch.
    limits = pages or ("TOP" in at and not _SET_OPERATORS & at.keys())
    body = sql[start : option if limits else order]
    return Relation(f"({body}\n) AS [source]", sql[first:start], sql[option:])


def unsafe_hint(sql: str) -> str | None:
    return next((t.word for t in tokens(sql) if t.depth and t.word in _UNSAFE_HINTS), None)


def sources(sql: str) -> Iterator[str]:
    """The names in the text's FROM clauses, as they are written."""
    in_from: dict[int, bool] = {}
    for previous, token in pairwise(tokens(sql)):
        opens = previous.word in ("FROM", "JOIN", "APPLY")
        if opens or previous.word in _CLAUSES:
            in_from[previous.depth] = opens
        expected = opens or (previous.text in (",", "(") and in_from.get(token.depth, False))
        if token.text == "(":
            in_from[token.depth + 1] = expected
        elif expected and token.word not in _CLAUSES and token.name is not None:
            yield token.text


def functions(sql: str) -> Iterator[str]:
    """The names that are called with a schema, as a user's scalar function must be."""
    for token, following in pairwise(tokens(sql)):
        if following.text == "(" and len(parts(token.text)) > 1:
            yield token.text


def external(sql: str) -> Iterator[str]:
    """What the text reads from another server, or runs by EXECUTE."""
    called = set(functions(sql))
    yield from (name for name in sources(sql) if len(parts(name)) > 3 and name not in called)
    for token, following, third in zip(*(tokens(sql)[n:] for n in range(3)), strict=False):
        if token.word in _EXTERNAL and following.word != "AS" and third.word != "BULK":
            yield token.word


def may_read(sql: str, column: str) -> bool:
    """Whether the text names the column, or has a `*` that stands for every column."""
    found = tokenize(sql, "mssql")
    return any((token.name or "").lower() == column.lower() for token in found) or any(
        star.word == "*" and (after.word in (",", "FROM") or call.word.endswith("CHECKSUM"))
        for call, star, after in zip(found[:1] + found, found[1:], found[2:], strict=False)
    )


def parts(dotted: str) -> list[str]:
    """Without their quotes. The schema of `database..table` is empty."""
    found = [""]
    for token in tokenize(dotted, "mssql"):
        if token.word == ".":
            found.append("")
        else:
            found[-1] += token.value
    return found
