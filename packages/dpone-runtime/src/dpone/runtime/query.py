"""Runs a person's read-only query, and gives its values as text."""

from contextlib import closing
from dataclasses import dataclass

from dpone.contracts.lexer import tokenize
from dpone.runtime.clickhouse.connect import connect
from dpone.runtime.clickhouse.server import one_line
from dpone.runtime.clickhouse.types import parse
from dpone.runtime.connections.endpoint import Endpoint


@dataclass(frozen=True)
class QueryResult:
    columns: tuple[str, ...]
    types: tuple[str, ...]
    rows: list[tuple[str | None, ...]]
    truncated: bool


def run_query(endpoint: Endpoint, text: str, limit: int) -> QueryResult:
    """The server itself refuses anything that would write."""
    tokens = tokenize(text, "clickhouse")
    while tokens and tokens[-1].word == ";":
        text = text[: tokens.pop().start]
    first = tokens[0].word if tokens else ""
    with closing(connect(endpoint, readonly=True)) as client:
        if first in ("(", "SELECT", "WITH", "FROM"):
            described = client.query(f"DESCRIBE ({text}\n)")
            columns = tuple(name for name, *_ in described)
            types = tuple(one_line(of) for _, of, *_ in described)
            # Only text carries every type exactly over all three transports.
            values = ", ".join(f"{_as_text(n, of)} AS c{n}" for n, of in enumerate(types, 1))
            # By position, since the names that the server makes up differ between statements.
            whole = f"SELECT tuple(*) AS __dpone__row FROM ({text}\n)"
            rows = client.query(f"SELECT {values} FROM ({whole}) LIMIT {limit + 1}")
        else:
            # SHOW, DESCRIBE and EXPLAIN cannot be described in their turn.
            rows = [tuple(v if v is None else str(v) for v in row) for row in client.query(text)]
            width = len(rows[0]) if rows else 1
            columns, types = _headings(first, width), ("String",) * width
    return QueryResult(columns, types, rows[:limit], len(rows) > limit)


def _as_text(position: int, type: str) -> str:
    of, name = parse(type), f"tupleElement(__dpone__row, {position})"
    return f"toDecimalString({name}, {of.scale})" if of.family == "decimal" else f"toString({name})"


def _headings(first_word: str, width: int) -> tuple[str, ...]:
    known = ("name", "type", "default_type", "default_expression", "comment", "codec", "ttl")
    if first_word.startswith("DESC") and width == len(known):
        return known
    return ("result",) if width == 1 else tuple(f"column {n + 1}" for n in range(width))
