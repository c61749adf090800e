"""Tells a predicate that depends on its row alone from one that a row can enter unchanged."""

import re
from itertools import pairwise

from dpone.contracts.lexer import Dialect, tokenize

# The words that may come before a bracket. Any other is a function that may read a clock or table.
_STEADY = frozenset(
    """AND OR NOT IN ANY ALL BETWEEN WHEN THEN ELSE CASE LIKE ILIKE CAST COALESCE NULLIF ISNULL
    IFNULL LOWER UPPER TRIM LTRIM RTRIM LENGTH LEN LEFT RIGHT SUBSTRING ABS MOD ROUND FLOOR CHAR
    VARCHAR NVARCHAR NUMERIC DECIMAL DATETIME2 YEAR MONTH""".split()  # noqa: SIM905
)
_OUTSIDE = re.compile(r"SELECT|TABLE|(CURRENT|UTC)_\w+|LOCALTIME\w*|(\w+_)?USER|@.+")
_CLOCK = re.compile(r"(?i)\b(now|today|tomorrow|yesterday)\b")


def is_row_local(predicate: str | None, dialect: Dialect) -> bool:
    tokens = tokenize(f"({predicate or ''}\n)", dialect)
    return not any(
        _OUTSIDE.fullmatch(token.word)
        or (token.kind == "string" and _CLOCK.search(token.value))
        or (following.word == "(" and token.name is not None and token.word not in _STEADY)
        # `orders.is_recent` may call a function too.
        or (token.name is not None and following.word == ".")
        for token, following in pairwise(tokens)
    )


def names_in(predicate: str | None, dialect: Dialect) -> set[str]:
    """At least the columns that it reads."""
    names = {token.name or "" for token in tokenize(predicate or "", dialect)} - {""}
    return names | {name.lower() for name in names}
