"""What a view's SELECT says, in the server's own spelling of it."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from dpone.contracts.lexer import Token, tokenize
from dpone.contracts.plan import Table
from dpone.runtime.clickhouse import sql

# Their results depend on the moment, the server, other tables, or the order of the rows.
_VOLATILE = re.compile(
    r"now(64|InBlock\w*)?|today|yesterday|curdate|localtime\w*|UTC_?Timestamp|current\w+|user"
    r"|rand\w*|fuzzBits|generate\w+|dateTimeToUUIDv7|array(Partial)?Shuffle|arrayRandomSample"
    r"|dict(Get|Has|IsIn)\w*|joinGet\w*|file|get(Setting|Macro)\w*|(initial_?)?query_?ID"
    r"|(full)?hostName|FQDN|uptime|version|serverUUID|block(Number|Size)|rowNumberIn\w+"
    r"|running[A-Z]\w+|neighbor",
    re.IGNORECASE,
)
_COMBINATOR = re.compile(
    r"(if|array|map|simplestate|state|merge|foreach|distinct|ordefault|ornull|resample|argm..)$"
)
_COUNTS_ROWS = re.compile("count(If)?(State|SimpleState)?", re.IGNORECASE)
_BY_BLOCK = {
    "LIMIT": "a LIMIT",
    "OFFSET": "an OFFSET",
    "OVER": "a window function",
    "HAVING": "a HAVING",
    "SAMPLE": "a SAMPLE",
    "FILL": "a WITH FILL",
}
_CLAUSES = ("SELECT", "FROM", "JOIN", "PREWHERE", "WHERE", "GROUP", "ORDER", "SETTINGS", "WINDOW")


@dataclass(frozen=True)
class Functions:
    """The server's aggregate functions in lower case, and those that it does not vouch for."""

    aggregate: Collection[str] = ()
    volatile: Collection[str] = ()

    def aggregates(self, name: str) -> bool:
        name = name.lower()
        while name not in self.aggregate and (shorter := _COMBINATOR.sub("", name)) != name:
            name = shorter
        return name in self.aggregate


@dataclass(frozen=True)
class Query:
    """A SELECT, or one expression."""

    text: str

    @cached_property
    def tokens(self) -> list[Token]:
        return tokenize(self.text, "clickhouse")

    @cached_property
    def tables(self) -> list[Table]:
        """The tables that it names, in order."""
        return [
            table
            for at, table in self._pairs()
            if self._word(at - 1) in ("FROM", "JOIN", "IN")
            or [self._word(at + step) for step in (-2, -1, 3)] == ["IN", "(", ")"]
        ]

    def uses(self, column: str) -> bool:
        return self._has_star or any(token.name == column for token in self.tokens)

    def reading(self, table: Table, rows: str) -> str:
        """The SELECT with `rows` in the table's place, as an insert puts its block there."""
        changes, alias = [], sql.name(table.name)
        for at in (at for at, found in self._pairs() if found == table):
            start, end, before = self.tokens[at].start, self.tokens[at + 2].end, self._word(at - 1)
            if self._word(at + 3) == ".":
                changes.append((start, end, alias))
            elif "IN" in (before, before == "(" and self._word(at - 2)):
                changes.append((start, end, f"({rows})"))
            elif before in ("FROM", "JOIN", ","):
                named = self._word(at + 3) == "AS"
                changes.append((start, end, f"({rows})" if named else f"({rows}) AS {alias}"))
                if self._word(final := at + 3 + 2 * named) == "FINAL":
                    changes.append((self.tokens[final].start, self.tokens[final].end, ""))
        return sql.replaced(self.text, changes)

    def renaming(self, old: Table, new: Table) -> str:
        """The SELECT with one table in another's place. A column may still go by the old name."""
        changes = []
        is_used = any(a.name == old.name and b.word == "." for a, b in pairwise(self.tokens))
        for at in (at for at, found in self._pairs() if found == old):
            text = sql.table(new)
            if self._word(at + 3) == ".":
                text = sql.name(old.name)
            elif is_used and self._word(at - 1) in ("FROM", "JOIN") and self._word(at + 3) != "AS":
                text += f" AS {sql.name(old.name)}"
            changes.append((self.tokens[at].start, self.tokens[at + 2].end, text))
        return sql.replaced(self.text, changes)

    def volatile_call(self, functions: Functions) -> str | None:
        calls = _calls(self.tokens)
        return next((n for n in calls if _VOLATILE.fullmatch(n) or n in functions.volatile), None)

    def totals(self, functions: Functions, given: Collection[str]) -> set[str]:
        """The names of the values that come from an aggregate, its own or one that is `given`."""
        found, aliases = set(given), list(self._aliases())
        while more := {
            alias
            for alias, tokens in aliases
            if alias not in found
            and (
                any(map(functions.aggregates, _calls(tokens)))
                or any(token.name in found for token in tokens)
            )
        }:
            found |= more
        return found

    def why_unrepeatable(self, functions: Functions, totals: Collection[str]) -> str | None:
        """Why one pass over all rows may not give what a pass over each insert gave.

        `totals` are the columns of its table that hold an aggregate over one insert.
        """
        if self._reads_twice():
            return "joins, or reads more than its table's new rows"
        if call := self.volatile_call(functions):
            return f"calls {call}(), whose result can change"
        for at, token in enumerate(self.tokens):
            if token.word in _BY_BLOCK and token.text.isupper():
                return f"has {_BY_BLOCK[token.word]}, which applies to each insert alone"
            if token.word == "DISTINCT" and self._word(at - 1) == "SELECT":
                return "has a DISTINCT, which applies to each insert alone"
        if totals and any(map(_COUNTS_ROWS.fullmatch, _calls(self.tokens))):
            return "counts rows that another view has grouped, one insert at a time"
        # In a single SELECT, an alias of its own aggregate may hide a column that it filters by.
        nested = sum(token.word == "SELECT" for token in self.tokens) > 1
        totals = self.totals(functions if nested else Functions(), totals)
        for clause, token in self._clauses():
            if clause in ("PREWHERE", "WHERE", "GROUP") and token.name in totals:
                return f"filters or groups by {token.name}, which is a total of one insert"
        return None

    @cached_property
    def _has_star(self) -> bool:
        return any(
            token.word == "COLUMNS"
            or (token.word == "*" and self._word(at - 1) in ("SELECT", "DISTINCT", ",", "."))
            or (token.word == "*" and self._word(at - 1) == "(" and self._word(at - 2) != "COUNT")
            for at, token in enumerate(self.tokens)
        )

    def _word(self, at: int) -> str:
        return self.tokens[at].word if 0 <= at < len(self.tokens) else ""

    def _pairs(self) -> Iterator[tuple[int, Table]]:
        """Each `a.b`, which is a table where the words around it say so."""
        for at, (first, dot, second) in enumerate(
            zip(self.tokens, self.tokens[1:], self.tokens[2:], strict=False)
        ):
            after_array_join = (self._word(at - 2), self._word(at - 1)) == ("ARRAY", "JOIN")
            if dot.word == "." and first.name and second.name and not after_array_join:
                yield at, Table(schema_name=first.name, name=second.name)

    def _clauses(self) -> Iterator[tuple[str, Token]]:
        """Each token, with the keyword that opens its clause."""
        opened: dict[int, str] = {}
        for token in self.tokens:
            opened = {depth: word for depth, word in opened.items() if depth <= token.depth}
            if token.text in _CLAUSES:
                opened[token.depth] = token.text
            yield opened[max(opened)] if opened else "", token

    def _reads_twice(self) -> bool:
        sources, depths = [], set()
        for at, (clause, token) in enumerate(self._clauses()):
            if token.text == "JOIN" and self._word(at - 1) != "ARRAY":
                return True
            if token.word == "," and clause == "FROM" and token.depth in depths:
                return True
            if token.text == "FROM":
                depths.add(token.depth)
                if self._word(at + 1) != "(":
                    if self._word(at + 2) == "(":  # A table function.
                        return True
                    sources.append(self.tokens[at + 1].text)
        return len(self.tables) != 1 or len(set(sources)) < len(sources)

    def _aliases(self) -> Iterator[tuple[str, Sequence[Token]]]:
        """Each alias of a value, with its expression."""
        for at, (word, alias) in enumerate(pairwise(self.tokens)):
            if word.text == "AS" and alias.name:
                start = at
                while start and not _ends_item(self.tokens[start - 1], word.depth):
                    start -= 1
                if self._word(start - 1) != "FROM":
                    yield alias.name, self.tokens[start:at]


def split(tokens: Sequence[Token]) -> list[list[Token]]:
    """The items of a list, which commas part."""
    items: list[list[Token]] = [[]]
    for token in tokens:
        if token.word == "," and token.depth == tokens[0].depth:
            items.append([])
        else:
            items[-1].append(token)
    return items if tokens else []


def _ends_item(token: Token, depth: int) -> bool:
    opens = token.text in (",", "WITH", *_CLAUSES)
    return token.depth < depth or (token.depth == depth and opens)


def _calls(tokens: Sequence[Token]) -> Iterator[str]:
    pairs = pairwise(tokens)
    return (one.value for one, after in pairs if after.word == "(" and after.start == one.end)
