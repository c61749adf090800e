"""Warns of tables and columns that SQL names and the project does not load.

These are never errors: someone may have made the table, or added the column, by hand.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise

from dpone.contracts.connectors import CLICKHOUSE
from dpone.contracts.errors import Exit
from dpone.contracts.lexer import Token, tokenize
from dpone.contracts.plan import Step, Table
from dpone.gitops.dependencies import Dependencies
from dpone.manifest.authoring import AuthoringCompilation
from dpone.manifest.reading.problems import Invalid, Problems, choose, closest
from dpone.manifest.sql.columns import unknown_columns
from dpone.manifest.sql.results import result_columns
from dpone.manifest.sql.tokens import words
from dpone.manifest.steps.scope import Keys
from dpone.manifest.steps.step import CompiledProcess, Place

# Only a query with some other word that is no known name is parsed, which takes far longer.
_KEYWORDS = words(
    """ALL AND ANTI ANY ARRAY AS ASC ASOF BETWEEN BY CASE CROSS CURRENT DAY DESC DISTINCT ELSE END
    EXCEPT FALSE FINAL FIRST FOLLOWING FROM FULL GLOBAL GROUP HAVING HOUR ILIKE IN INNER INTERVAL IS
    JOIN LAST LEFT LIKE LIMIT MINUTE MONTH NOT NULL NULLS OFFSET ON OR ORDER OUTER OVER PARTITION
    PRECEDING PREWHERE QUALIFY RIGHT ROW ROWS SELECT SEMI SETTINGS THEN TRUE UNBOUNDED UNION USING
    WEEK WHEN WHERE WITH YEAR JOIN_USE_NULLS"""
)


def check_spelling(dependencies: Dependencies, names: Collection[str], problems: Problems) -> None:
    project = _Tables(dependencies)
    for pipeline in (dependencies.pipelines[name] for name in names):
        for process in pipeline.compiled:
            for place in sorted(process.reads):
                if mistake := project.unknown_table(place, process, pipeline):
                    _note(mistake, place[2], process, problems)
            for mistake in project.unknown_columns(process):
                message = f"{mistake} At least, no pipeline loads one."
                code, fix, line = mistake.code, mistake.fix, mistake.line
                warning = Invalid(message, fix, code, line=line, exit_code=Exit.OK)
                _note(warning, "", process, problems)
            for keys, name, table, known in project.unknown_keys(process):
                message = f"No pipeline loads a column '{name}' into {table}."
                at, fix = process.data.at(*keys), choose(name, known)
                problems.add("DPONE_COLUMN_UNKNOWN", at, message, fix, Exit.OK)


def _note(mistake: Invalid, word: str, process: CompiledProcess, problems: Problems) -> None:
    """At its line in the query, or where that reads the table `word`, or else at the process."""
    if (query := process.query) and not mistake.line:
        named = pairwise(tokenize(query.sql, CLICKHOUSE.type))
        starts = [b.start for a, b in named if b.name == word and a.word in (".", "FROM", "JOIN")]
        mistake.line = query.sql.count("\n", 0, starts[0]) + 1 if starts else None
    if query and mistake.line:
        query.note(mistake, problems)
    else:
        table = process.step.source.table
        keys = ("source", "table") if table and table.name == word else ()
        problems.note(mistake, process.data.at(*keys))


class _Tables:
    """The tables that the project makes, and their columns where the sources show them."""

    def __init__(self, dependencies: Dependencies) -> None:
        self._dependencies = dependencies
        processes = [each for one in dependencies.pipelines.values() for each in one.compiled]
        self._written = {place[:2] for place, nodes in dependencies.writers.items() if nodes}
        self._made = defaultdict[str, set[str]](set)
        self._namesakes = defaultdict[tuple[str, ...], list[Place]](list)
        for place in (place for place, nodes in dependencies.writers.items() if nodes):
            self._namesakes[place[1:]].append(place)
        for database, name in (*self._namesakes, *dependencies.hook_tables):
            self._made[database].add(name)
        self._likely = cache(self._likely_table)
        self._tokens = cache(lambda sql: tokenize(sql, CLICKHOUSE.type))
        self._columns: dict[Place, set[str] | None] = {}
        # In running order, so that a long chain of models needs no deep recursion.
        read = {place[1:] for process in processes for place in process.reads}
        for name in dependencies.order:
            for process in dependencies.pipelines[name].compiled:
                if process.writes[1:] in read or any(_keys(process.step)):
                    self._add_columns(process)

    def unknown_table(
        self, place: Place, process: CompiledProcess, pipeline: AuthoringCompilation
    ) -> Invalid | None:
        _, database, name = place
        table = Table(schema_name=database, name=name)
        if name in self._made.get(database, ()) or str(table) in pipeline.columns:
            return None
        # A name without its database, or under another connection, may mean some other table.
        named = any(each == table for _, each in process.step.source.tables)
        named |= any(gate.to == table for gate in process.step.gates)
        likely = self._likely(database, name)
        # Whoever says what to wait for knows that dpone cannot see the table's load.
        explained = process.data.get("depends_on") or pipeline.after
        if not (likely or (named and place[:2] in self._written and not explained)):
            return None
        fix = (
            f"Did you mean '{likely}'? "
            * bool(likely)
            + "If it is a view of a loaded table, create it in a hook, or add depends_on or"
            " schedule.after. If something else loads it, list it in a columns.yaml beside the"
            f" pipeline.yaml: `{{schema: dpone.columns.v1, tables: {{{table}: {{}}}}}}`."
        )
        message = f"No pipeline loads {table}, and no hook creates it."
        return Invalid(message, fix, "DPONE_TABLE_NOT_LOADED", exit_code=Exit.OK)

    def _likely_table(self, database: str, name: str) -> str | None:
        if database in self._made:
            if match := closest(name, self._made[database]):
                return f"{database}.{match}"
            return None
        # Another database is a likely typo only if it is as long, give or take a letter.
        having = (each for each, names in self._made.items() if name in names)
        match = closest(database, (each for each in having if abs(len(each) - len(database)) < 2))
        return match and f"{match}.{name}"

    def unknown_columns(self, process: CompiledProcess) -> Iterator[Invalid]:
        if not (process.query and process.step.source.as_query()):
            return
        found = {t: self._columns_of(process, t) for _, t in process.step.source.tables}
        known = {table: columns for table, columns in found.items() if columns is not None}
        if known and _has_strange_word(self._tokens(process.query.sql), known, len(found)):
            yield from unknown_columns(process.query.sql, CLICKHOUSE.type, known)

    def unknown_keys(self, process: CompiledProcess) -> Iterator[tuple[Keys, str, Table, set[str]]]:
        """The columns that keys and gates name, and that their table lacks."""
        step = process.step
        for keys, name, table in _keys(step):
            known = self._columns.get((process.writes[0], table.schema_name, table.name))
            # The compiler has checked a process's own columns, where they are listed.
            checked = table == step.target.table and process.columns
            plain = name.isidentifier() and not name.startswith("_")
            if known and plain and name not in known and not checked:
                yield keys, name, table, known

    def _columns_of(self, reader: CompiledProcess, table: Table) -> set[str] | None:
        [ref] = reader.step.source.connections
        place = ref.name.upper(), table.schema_name, table.name
        others = self._namesakes.get(place[1:], [])
        # As for the order of loads, a second connection name is taken for the same server.
        alias = others[0] if len(others) == 1 and others[0] != reader.writes else place
        return self._columns.get(alias)

    def _add_columns(self, process: CompiledProcess) -> None:
        """A table with several writers, or one that a hook alters, may have any column."""
        step, source = process.step, process.step.source
        hooks = (sql for hook in (*step.pre_hooks, *step.post_hooks) for sql in hook.statements)
        if len(self._dependencies.writers[process.writes]) > 1 or any(
            "COLUMN" in sql.upper() for sql in hooks
        ):
            return
        if process.writes[1:] in self._dependencies.hook_tables:
            return
        if process.columns:
            self._columns[process.writes] = set(process.columns)
        elif not source.runs_python and source.as_query():
            if process.query:
                tokens = self._tokens(process.query.sql)
                given = result_columns(tokens, lambda table: self._columns_of(process, table))
            else:
                given = self._columns_of(process, source.table) if source.table else None
            if given:
                kept = set(source.columns or given) - set(source.exclude_columns)
                self._columns[process.writes] = set(map(step.target.name_of, kept))


def _keys(step: Step) -> Iterator[tuple[Keys, str, Table]]:
    target = step.target
    for name in target.strategy.unique_key:
        yield ("sink", "strategy", "unique_key"), name, target.table
    for gate in step.gates:
        yield from ((("quality", "gates"), name, target.table) for name in gate.columns)
        yield from ((("quality", "gates"), name, gate.to) for name in gate.fields if gate.to)


def _has_strange_word(
    tokens: Sequence[Token], known: Mapping[Table, Collection[str]], tables: int
) -> bool:
    """Whether any name may be a column that its table lacks. `tables` counts all that are read."""
    spelt = [*(token.word for token in tokens), "", ""]
    names = [*(token.name for token in tokens), None, None]
    defined = {
        names[at]
        for at in range(len(tokens))
        if spelt[at - 1] == "AS" or spelt[at + 1] == "." or spelt[at + 1 : at + 3] == ["AS", "("]
    }
    plain = defined.union(*known.values())
    by_name = {(table.schema_name, table.name): each for table, each in known.items()}
    owners = {table.name: each for table, each in known.items()}
    for at in (at for at in range(2, len(tokens)) if spelt[at - 1] == "."):
        if each := by_name.get((names[at - 2] or "", names[at] or "")):
            owners[names[at + 1 + (spelt[at + 1] == "AS")] or ""] = each
    for at, name in enumerate(names):
        if name is None or spelt[at + 1] in ("(", ".") or not name.isidentifier():
            continue
        if spelt[at - 1] == ".":
            if name not in owners.get(names[at - 2] or "", [name]) and name not in owners:
                return True
        elif len(known) == tables and spelt[at] not in _KEYWORDS and name not in plain:
            return True
    return False
