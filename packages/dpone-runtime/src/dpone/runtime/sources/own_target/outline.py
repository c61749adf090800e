"""Finds the parts of a query by its brackets and key words, without parsing it."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from dpone.contracts.lexer import tokenize
from dpone.runtime.clickhouse import sql

Span = tuple[int, int]  # A first token, and the one after the last.
Edit = tuple[int, int, str]  # A first character, the one after the last, and their new text.

CONDITIONS = ("WHERE", "PREWHERE", "HAVING", "ON")
_SET_OPERATORS = ("UNION", "EXCEPT", "INTERSECT")
_JOINS = ("JOIN", "LEFT", "RIGHT", "FULL", "INNER", "CROSS", "ASOF", "SEMI", "ANTI", "GLOBAL")
_ENDINGS = ("GROUP", "ORDER", "LIMIT", "SETTINGS", "WINDOW", "QUALIFY")
CLAUSES = (*CONDITIONS, *_SET_OPERATORS, *_JOINS, *_ENDINGS)


class Outline:
    """`words` has an entry for each of the `tokens`, and a few empty ones after them."""

    def __init__(self, text: str) -> None:
        self.text, self.tokens = text, tokenize(text, "clickhouse")
        self.words = [*(token.word for token in self.tokens), "", "", ""]

    def unions(self) -> Iterator[list[Span]]:
        """The branches of each UNION, without any WITH that comes before the first."""
        words = self.words
        for start, end in sorted({self.around(at, ()) for at in self.find("UNION")}):
            cuts = [start - 1, *self.find("UNION", (start, end)), end]
            spans = [(a + 1 + (words[a + 1] in ("ALL", "DISTINCT")), b) for a, b in pairwise(cuts)]
            yield [(next(self.find("SELECT", span), span[0]), span[1]) for span in spans]

    def alone(self, branch: Span, edits: Sequence[Edit]) -> str:
        """A branch as a query of its own, inside each WITH and SETTINGS that applies to it."""

        def text(start: int, end: int) -> str:
            first, last = self.tokens[start].start, self.tokens[end - 1].end
            inside = [(a - first, b - first, new) for a, b, new in edits if first <= a <= last]
            return sql.replaced(self.text[first:last], inside)

        select = text(*branch)
        for at in (branch[0], *self.brackets_around(branch[0])):
            own, whole = self.around(at, ("UNION",)), self.around(at, ())
            for span in dict.fromkeys((own, self.around(whole[0], ("UNION",)))):
                start, body = (
                    next(self.find("WITH", span), None),
                    next(self.find("SELECT", span), 0),
                )
                if start is not None and start < body:
                    select = f"{text(start, body)} SELECT * FROM ({select})"
            for start in self.find("SETTINGS", own) if at != branch[0] else ():
                select = f"SELECT * FROM ({select}) {text(start, own[1])}"
        return select

    def behind(self, span: Span) -> set[int]:
        """The tokens of a span, and of each subquery that it names, through any WITH."""
        tokens, words, named = self.tokens, self.words, {}
        for at in range(1, len(tokens) - 1):
            if words[at] == "(" and words[at + 1] in ("SELECT", "WITH", "("):
                start, end = self.around(at + 1, ())
                in_with = words[self.around(at, ("SELECT", "WITH"))[0] - 1] == "WITH"
                label = at - 2 if words[at - 1] == "AS" else self.around(at, (",", "SELECT"))[1] - 1
                if in_with:
                    named[tokens[label].name] = range(start, end)
        found = set(range(*span))
        while used := [name for name in {tokens[at].name for at in found} if name in named]:
            found.update(*(named.pop(name) for name in used))
        return found

    def line(self, span: Span) -> int:
        return self.text.count("\n", 0, self.tokens[span[0]].start) + 1

    def find(self, word: str, span: Span | None = None) -> Iterator[int]:
        """Where a word stands: anywhere, or in a span but not in its brackets."""
        for at in range(*span or (0, len(self.tokens))):
            own = not span or self.tokens[at].depth == self.tokens[span[0]].depth
            if own and self.words[at] == word:
                yield at

    def names_in(self, start: int, end: int) -> set[str]:
        """Any word that may be a column's name. One that comes before a dot is a table's."""
        named = [(self.tokens[at].name, self.words[at + 1]) for at in range(start, end)]
        tables = {name for name, after in named if after == "."}
        return {name for name, _ in named if name and not name.isdigit() and name not in tables}

    def brackets_around(self, at: int) -> Iterator[int]:
        while (at := self.around(at, ())[0] - 1) > 0:
            yield at

    def own(self, span: Span) -> set[str]:
        """The words of a span, but for those in brackets."""
        depth = self.tokens[span[0]].depth
        return {token.word for token in self.tokens[slice(*span)] if token.depth == depth}

    def around(self, at: int, stops: Sequence[str]) -> Span:
        """From a token, both ways to the brackets around it, or to a stop at its own depth."""
        tokens, depth = self.tokens, self.tokens[at].depth

        def inside(at: int) -> bool:
            called = self.words[at] in ("LEFT", "RIGHT") and self.words[at + 1] == "("
            stop = self.words[at] in stops and not called and self.words[at - 1] != "."
            return tokens[at].depth > depth or (tokens[at].depth == depth and not stop)

        start, end = at, at + 1
        while start and inside(start - 1):
            start -= 1
        while end < len(tokens) and inside(end):
            end += 1
        return start, end
