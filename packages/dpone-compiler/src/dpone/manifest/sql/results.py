"""The names of the columns that a ClickHouse query gives, found without parsing it.

The answer may hold a name too many, but never lacks one. When unsure, it is None.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from dpone.contracts.lexer import Token, comma_separated
from dpone.contracts.plan import Table
from dpone.manifest.sql.tokens import words

Names = set[str] | None
ColumnsOf = Callable[[Table], Collection[str] | None]

_AFTER_FROM = words("PREWHERE WHERE GROUP HAVING WINDOW QUALIFY ORDER LIMIT SETTINGS")
# These give columns that the text does not name.
_EXPANDING = words("COLUMNS APPLY UNTUPLE")


def result_columns(
    tokens: Sequence[Token], columns_of: ColumnsOf, named: Mapping[str, Names] | None = None
) -> Names:
    """`named` has the columns of the common table expressions around this query."""
    if not tokens or tokens[0].word not in ("SELECT", "WITH"):
        return None
    named = dict(named or {})
    outer = [index for index, token in enumerate(tokens) if token.depth == tokens[0].depth]
    spelt = [_keyword(tokens, index) for index in outer]
    if "SELECT" not in spelt:
        return None
    select = spelt.index("SELECT")
    for at in range(1, select):
        if spelt[at] == "AS" and spelt[at + 1] in ("(", "MATERIALIZED"):
            opening = spelt.index("(", at) if "(" in spelt[at:select] else None
            if opening is None or not (name := tokens[outer[at - 1]].name):
                return None
            body = tokens[outer[opening] + 1 : outer[opening + 1]]
            named[name] = result_columns(body, columns_of, named)
    # A union has the names of its first query.
    end = next((at for at in range(select + 1, len(outer)) if spelt[at] == "SELECT"), len(outer))
    source = next((at for at in range(select, end) if spelt[at] == "FROM"), None)
    bounds = [*outer, len(tokens)]
    listed = tokens[outer[select] + 1 : bounds[end if source is None else source]]
    if not _EXPANDING.isdisjoint(token.word for token in listed):
        return None
    names: set[str] = set()
    for item in comma_separated(listed, tokens[0].depth):
        if not _has_star(item):
            # With no FROM, nothing says where the list ends.
            names |= _names(item, every=source is None)
        elif source is None:
            return None
        else:
            last = next((at for at in range(source, end) if spelt[at] in _AFTER_FROM), end)
            read = list(_relations(tokens[outer[source] : bounds[last]], columns_of, named))
            if None in read or "ARRAY" in spelt[source:end] or "JOIN" in spelt[last:end]:
                return None
            every = {name for each in read for name in each or ()}
            names |= every - _left_out(item) if len(read) == 1 else every
    return names


def _keyword(tokens: Sequence[Token], index: int) -> str:
    """Empty for a word that is a name, and for the FROM of `IS DISTINCT FROM`."""
    token, before = tokens[index], tokens[index - 1].word if index else ""
    is_name = token.kind == "word" and before in (".", "AS") and token.word != "MATERIALIZED"
    return "" if is_name or (before, token.word) == ("DISTINCT", "FROM") else token.word


def _has_star(item: Sequence[Token]) -> bool:
    """A `*` that multiplies has a value after it."""
    spelt = [*(token.word for token in item), ","]
    return any(
        token.word == "*"
        and token.depth == item[0].depth
        and after in (",", "EXCEPT", "REPLACE", "LIKE", "ILIKE")
        for token, after in zip(item, spelt[1:], strict=True)
    )


def _left_out(item: Sequence[Token]) -> set[str]:
    """The names in a plain `* EXCEPT (a, b)`."""
    spelt = [token.word for token in item]
    plain = spelt[:3] == ["*", "EXCEPT", "("] and spelt.index(")") == len(item) - 1
    return {token.name for token in item[3:] if token.name} if plain else set()


def _names(item: Sequence[Token], *, every: bool) -> set[str]:
    """An alias, with AS or without, or a bare column, ends its item, unless brackets wrap it."""
    wrapped = item[-1].word == ")" and any(
        token.word == "(" and (not index or item[index - 1].word in ("DISTINCT", "ALL", ")"))
        for index, token in enumerate(item)
    )
    return {token.name for token in (item if every or wrapped else item[-1:]) if token.name}


def _relations(
    clause: Sequence[Token], columns_of: ColumnsOf, named: Mapping[str, Names]
) -> Iterator[Collection[str] | None]:
    """The columns of each table or subquery in a FROM clause."""
    outer = [index for index, token in enumerate(clause) if token.depth == clause[0].depth]
    for at, index in enumerate(outer):
        if _keyword(clause, index) not in ("FROM", "JOIN", ","):
            continue
        rest = [clause[each] for each in outer[at + 1 : at + 5]]
        match [token.name or token.word for token in rest]:
            case ["(", ")", *_]:
                # `(SELECT …) AS t (a, b)` gives the columns other names.
                renamed = "(" in [clause[each].word for each in outer[at + 4 : at + 6]]
                body = clause[outer[at + 1] + 1 : outer[at + 2]]
                yield None if renamed else result_columns(body, columns_of, named)
            case [database, ".", name, *_]:
                yield columns_of(Table(schema_name=database, name=name))
            case [name, *after] if after[:1] != ["("]:
                yield named.get(name)
            case _:
                yield None
