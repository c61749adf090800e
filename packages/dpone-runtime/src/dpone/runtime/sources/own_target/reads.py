"""Where SQL reads its target, and which of those reads only say how far the load has come."""

import re
from collections.abc import Iterator

from dpone.contracts.plan import Table
from dpone.runtime.sources.own_target.outline import CLAUSES, CONDITIONS, Outline, Span

_EXTREME = re.compile(r"(ARG)?(MAX|MIN)(IF|ORNULL|ORDEFAULT|MERGE)*")
_TOTALS = ("SUM", "COUNT", "UNIQ", "GROUP")
_BEFORE_TABLES = ("FROM", "JOIN", "IN", "EXISTS", "AS", ",")
_COMPARISONS = {"GREATER", "GREATEROREQUALS", "LESS", "LESSOREQUALS"}
# After these words, a bracket passes on the rows that a condition in it lets through.
_TRANSPARENT = {*CONDITIONS, "AND", "OR", "(", "FROM", "AS"}
_FALLBACKS = {"COALESCE", "IFNULL"}


class Reads(Outline):
    """The `places` where SQL reads a table. `database` is where a bare name is looked up."""

    def __init__(self, text: str, table: Table, database: str | None) -> None:
        super().__init__(text)
        self._table, self.names = table, self.names_in(0, len(self.tokens))
        self.places = list(self._find(bare=database == table.schema_name))
        self.bounds: dict[Span, Span] = {}  # The subquery around each place that gives a bound.
        self.conditions: set[Span] = set()  # Those that compare with a bound.
        self._misused: set[Span] = set()  # Places whose bound is used with an unknown outcome.
        for place in [*self.places, *self._through_ctes()]:
            for subquery in self._single_rows(place):
                if self._note_bound(place, subquery):
                    self.places += [place] * (place not in self.places)
                    break

    def _note_bound(self, place: Span, subquery: Span) -> bool:
        """Whether any condition compares with the subquery."""
        # With one of these clauses it may give no row, and then neither does a join with it.
        joined = self.words[subquery[0] - 2] in _BEFORE_TABLES
        misused = joined and bool(self.own(subquery) & {"LIMIT", "HAVING"})
        for use in self._uses_of(subquery):
            if not (test := self._test_around(use)):
                misused |= self.words[self.around(use, CLAUSES)[0] - 1] in CONDITIONS
                continue
            self.bounds[place] = subquery
            around = {self.words[at - 1] for at in self.brackets_around(test[0])}
            misused |= "CASE" in self.own(test) or not around <= _TRANSPARENT
            # With a value to fall back on, the SQL itself says where a first run starts.
            calls = (self.words[at - 1] for at in self.brackets_around(use))
            if _FALLBACKS.isdisjoint([*calls, *self.own(subquery)]):
                self.conditions.add(test)
        if misused:
            self._misused.add(place)
        return place in self.bounds

    @property
    def skips_loaded_rows(self) -> bool:
        """Another read of the table may bring them back, through a UNION or a FULL JOIN."""
        restores = self._filters != {*self.places} and {"UNION", "FULL"} & {*self.words}
        return bool(self._filters) and not restores

    @property
    def _filters(self) -> set[Span]:
        return {place for place in self.places if place in self.bounds or self._excludes(place)}

    @property
    def doubtful(self) -> set[Span]:
        """The places that may keep rows out while the table is empty."""
        return {*self.places} - self._filters | self._misused

    @property
    def needs_columns(self) -> bool:
        return len(self.places) > len(self.bounds)

    def places_behind(self, branch: Span) -> set[Span]:
        behind = self.behind(branch)
        return {place for place in self.places if place[0] in behind}

    def doubtful_branches(self) -> Iterator[tuple[Span, list[Span]]]:
        """Each branch of a UNION that may give no new row, ever, and any that may make up for it.

        A branch for the rows that the table has is often beside one for those that it lacks.
        """
        for union in self.unions():
            for branch in union:
                if self.places_behind(branch) & self.doubtful and not self._passes_on(branch):
                    yield branch, [each for each in union if self._complements(each, branch)]

    def _passes_on(self, branch: Span) -> bool:
        """Whether a branch only gives the table's own rows again."""
        start, end = branch
        while self.words[start] == "(":
            start, end = self.around(start + 1, ())
        first = next(self.find("FROM", (start, end)), end) + 1
        joins = (self.words[at - 2 : at] for at in self.find("JOIN", (start, end)))
        leads = any(place[0] == first for place in self.places)
        if leads and "," not in self.own((first, self.around(first, CLAUSES)[1])):
            return all("LEFT" in each for each in joins)
        return not self._tables(self.behind(branch))

    def _complements(self, one: Span, other: Span) -> bool:
        """Whether both match the same tables' rows with this table's, one by one."""
        ours, theirs = self.places_behind(one), self.places_behind(other)
        selects = (self.own(self.around(start, ("UNION",))) for start, _ in ours | theirs)
        grouped = any("GROUP" in own and "JOIN" not in own for own in selects)
        if one == other or not ours or grouped or self.bounds.keys() & (ours | theirs):
            return False
        return self._tables(self.behind(one)) >= self._tables(self.behind(other))

    def _tables(self, among: set[int]) -> set[str]:
        """The other tables and table functions that these tokens read."""
        tokens, words, found = self.tokens, self.words, set()
        ctes = {tokens[at - 1].name for at in self.find("AS") if words[at + 1] == "("}
        for at in among - {start for start, _ in self.places}:
            before = words[at - 1]
            if before == ",":
                before = words[self.around(at, ("FROM", "SELECT", *CLAUSES))[0] - 1]
            if before in ("FROM", "JOIN") and tokens[at].name not in {None, *ctes}:
                length = 3 if words[at + 1] == "." else 1
                found.add("".join(token.value for token in tokens[at : at + length]))
        return found

    def _find(self, *, bare: bool) -> Iterator[Span]:
        names, words = [token.name for token in self.tokens], self.words
        schema, name = self._table.schema_name, self._table.name
        named = [at for at in range(1, len(names)) if names[at] == name]
        bare &= not any(words[at + 1 : at + 3] == ["AS", "("] for at in named)
        for at in (at for at in named if words[at + 1] not in (".", "(")):
            if words[at - 1] == "." and names[at - 2] == schema:
                if words[at - 3] in ("FROM", "JOIN", "IN", ","):
                    yield at - 2, at + 1
            elif bare and words[at - 1] in ("FROM", "JOIN"):
                yield at, at + 1

    def _through_ctes(self) -> Iterator[Span]:
        """Where SQL reads a CTE that only passes on the target's rows."""
        tokens, words = self.tokens, self.words
        for start, end in [self.around(place[0], ()) for place in self.places]:
            if words[start - 2] == "AS" and {"(", "JOIN", "UNION"}.isdisjoint(words[start:end]):
                name = tokens[start - 3].name
                for at in range(end, len(tokens)):
                    if tokens[at].name == name and words[at - 1] == "FROM":
                        yield at, at + 1

    def _excludes(self, place: Span) -> bool:
        """Whether the place is that of a NOT IN, a NOT EXISTS or an anti-join."""
        words, bracket = self.words, self.around(place[0], ())[0] - 1
        return any(
            words[at - 2 : at] in (["NOT", "IN"], ["NOT", "EXISTS"], ["ANTI", "JOIN"])
            for at in (place[0], max(bracket, 0))
        )

    def _single_rows(self, place: Span) -> Iterator[Span]:
        """The subqueries over a place, from the inside out, that give one row or stand for a value.

        Not those that add up or count: for them, the 0 that an empty table gives is the truth.
        """
        words, at = self.words, place[0]
        while (subquery := self.around(at, ()))[0]:
            (start, end), own = subquery, self.own(subquery)
            if own & {"JOIN", "UNION"}:
                return
            calls = [words[each] for each in range(start, at) if words[each + 1] == "("]
            picks = any(map(_EXTREME.fullmatch, calls)) and not own & {"OVER", "GROUP"}
            is_value = words[start - 2] not in _BEFORE_TABLES
            if picks or (
                (is_value or words[end - 2 : end] == ["LIMIT", "1"])
                and not any(call.startswith(_TOTALS) for call in calls)
            ):
                yield subquery
            if words[start - 2] != "FROM":
                return
            at = start - 1

    def _uses_of(self, subquery: Span) -> list[int]:
        """Its own bracket, and where its name or that of one of its columns stands."""
        tokens, words, (start, end) = self.tokens, self.words, subquery
        labels = set()
        if words[start - 2] == "AS":
            labels.add(start - 3)
        if words[start - 2] in ("AS", "FROM", "JOIN", ","):
            labels |= {at + 1 for at in range(start, end) if words[at] == "AS"}
        if words[start - 2] in ("WITH", "FROM", "JOIN", ","):
            labels.add(end + 1 + (words[end + 1] == "AS"))
        names = {tokens[at].name for at in labels if at < len(tokens) and words[at] not in CLAUSES}
        named = (at for at, token in enumerate(tokens) if token.name and token.name in names)
        return [start - 1, *(at for at in named if not start <= at < end and words[at - 1] != ".")]

    def _test_around(self, at: int) -> Span | None:
        """The innermost operand of AND or OR that holds a token and has < or >, in a condition."""
        words, found = self.words, None
        while at >= 0:
            span = start, end = self.around(at, ("AND", "OR", ",", *CLAUSES))
            level = [t for t in self.tokens[start:end] if t.depth == self.tokens[at].depth]
            signs = "".join(each.word if each.kind == "sign" else " " for each in level)
            if not found and "BETWEEN" in self.own(span) and words[end] == "AND":
                found = start, self.around(end + 1, ("AND", "OR", *CLAUSES))[1]
            elif not found and words[start] != "SELECT":
                compares = re.search(r"(?<![<-])>|<(?!=?>)", signs) or words[start] in _COMPARISONS
                found = span if compares else None
            clause, bracket = self.around(at, CLAUSES)[0], self.around(at, ())[0]
            if found and clause and words[clause - 1] in CONDITIONS:
                return found
            # Other brackets than those of a subquery may be inside a condition.
            if found and words[bracket] in ("SELECT", "WITH"):
                return None
            at = bracket - 1
        return None
