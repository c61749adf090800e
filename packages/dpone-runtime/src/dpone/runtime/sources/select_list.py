"""Tells the columns that a query's author wrote out from those that a `*` takes from a table."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from dpone.contracts.lexer import Dialect, Token, comma_separated, tokenize

Tokens = Sequence[Token]

_AFTER_STAR = ("", "EXCEPT", "APPLY", "REPLACE")
_NEXT_QUERY = ("UNION", "INTERSECT")
_AFTER_TABLES = ("WHERE", "PREWHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "SETTINGS", "SELECT")


def is_written_out(column: str, sql: str, dialect: Dialect) -> bool:
    """Whether a select list names this column of the result, or no `*` could have brought it."""
    return _gives(tokenize(sql, dialect), column, {}, certain=True)


def _gives(query: Tokens, column: str, ctes: Mapping[str, Tokens], *, certain: bool) -> bool:
    """It is `certain` that the query has the column, unless it is one of several in a join."""
    depth, ctes = query[0].depth if query else 0, dict(ctes)
    top = [at for at, token in enumerate(query) if token.depth == depth]
    words = ["" if query[at - 1].word in (".", "AS") else query[at].word for at in top]
    if words[:1] == ["("]:
        return _gives(query[1 : top[1]], column, ctes, certain=certain)
    if "SELECT" not in words:
        return False
    start = words.index("SELECT")
    for cte in comma_separated(query[: top[start]], depth):
        outer = [token for token in cte if token.depth == depth]
        name = next((t.value for t in outer if t.word not in ("WITH", "RECURSIVE")), "")
        if opened := [token for token in outer if token.word == "("]:
            ctes[name] = cte[cte.index(opened[-1]) + 1 : -1]

    def until(first: int, *ends: str) -> int:
        # FROM also stands in the operator IS DISTINCT FROM.
        found = (n for n in range(first, len(words)) if words[n] in ends)
        return next((n for n in found if words[n - 1] != "DISTINCT"), len(words))

    top.append(len(query))
    listed = until(start, "FROM", *_NEXT_QUERY)
    items = comma_separated(query[top[start] + 1 : top[listed]], depth)
    tables = [*_tables(query[top[listed] : top[until(listed, *_AFTER_TABLES, *_NEXT_QUERY)]])]
    stars = [item for item in items if _expands(item, depth)]
    names = [item[-1].name or "" for item in items if item not in stars]
    # PostgreSQL folds a bare name to lower case.
    if column in (*names, *map(str.lower, names)) or (certain and not stars):
        return True
    for star in stars:
        owner = [a.value for a, b in pairwise(star) if b.word == "." and b.depth == depth][-1:]
        for aliases, subquery in tables:
            inner = subquery or ctes.get(aliases[0], ())
            others = {name: text for name, text in ctes.items() if text is not inner}
            alone = certain and len(tables) == len(stars) == 1 and star[-1].word == "*"
            if set(owner) <= set(aliases) and _gives(inner, column, others, certain=alone):
                return True
    return False


def _expands(item: Tokens, depth: int) -> bool:
    """Whether an item of a select list stands for any number of columns."""
    marks = [(token.word or token.text, token.depth) for token in item]
    return any(
        (word == "*" and level == depth and following in _AFTER_STAR)
        or (word in ("COLUMNS", "UNTUPLE") and following == "(")
        for (word, level), (following, _) in pairwise([*marks, ("", depth)])
    )


def _tables(clause: Tokens) -> Iterator[tuple[list[str], Tokens]]:
    """What a FROM clause reads: the words up to each one's condition, and its subquery if any."""
    top = [at for at, token in enumerate(clause) if token.depth == clause[0].depth]
    starts = [at for at in top if clause[at].word in ("FROM", "JOIN", "APPLY", ",")]
    for start, end in pairwise([*starts, len(clause)]):
        own = [at for at in top if start < at < end]
        words = [clause[at].word for at in own]
        own = own[: min((words.index(w) for w in ("ON", "USING") if w in words), default=None)]
        subquery = clause[own[0] + 1 : own[1]] if words[:2] == ["(", ")"] else ()
        yield [clause[at].value for at in own] or [""], subquery
