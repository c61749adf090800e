"""Whether a source depends on the interval of the run that reads it."""

from itertools import pairwise

from dpone.contracts.files import INTERVAL_IN_PATH
from dpone.contracts.lexer import tokenize
from dpone.contracts.plan import ConnectionRef, Source
from dpone.manifest.sql.statements import PARAMETERS


def reads_an_interval(source: Source) -> bool:
    """Whether a query, a predicate or a path in it uses `interval_start` or `interval_end`."""
    found = [bool(INTERVAL_IN_PATH.search(path)) for path in source.paths]

    def look(ref: ConnectionRef, sql: str) -> str:
        tokens = tokenize(sql, ref.type) if "interval_" in sql else []
        found.extend(a.word == "{" and b.text in PARAMETERS for a, b in pairwise(tokens))
        return sql

    source.rewritten(look)
    return any(found)
