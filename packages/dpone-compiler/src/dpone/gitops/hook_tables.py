"""The views, rollups and other tables that a project's hooks create or fill."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from dpone.contracts.connectors import CLICKHOUSE
from dpone.contracts.lexer import tokenize
from dpone.contracts.plan import Step, Table
from dpone.contracts.writes import effect_of
from dpone.manifest.sql.tables import tables_read

# A table's database and name. Two connection names may mean one server, so it has none.
Name = tuple[str, str]


def name_of(table: Table, step: Step) -> Name:
    """A table that is named without its database is most likely the target's neighbour."""
    return table.schema_name or step.target.table.schema_name, table.name


def made_by_hooks(step: Step) -> Iterator[tuple[Name, set[Name]]]:
    """Each table that the step's hooks make, with the tables that a view takes its rows from."""
    for hook in (*step.pre_hooks, *step.post_hooks):
        for statement in hook.statements if hook.connection.is_clickhouse else ():
            tokens, effect = tokenize(statement, CLICKHOUSE.type), effect_of(statement)
            opening, made, behind = [each.word for each in tokens[:5]], effect.creates, set[Table]()
            if made and "VIEW" in opening:
                behind = tables_read(tokens, CLICKHOUSE.type)
                made = tuple(set(effect.changes) - behind)  # With the table after its TO.
            elif opening[0] == "INSERT":
                made = effect.changes
            for table in (each for each in made if each.name):
                yield name_of(table, step), {name_of(each, step) for each in behind}


def feeding(steps: Iterable[Step]) -> dict[Name, set[Name]]:
    """For each table that hooks make, the tables that feed it directly."""
    found = defaultdict[Name, set[Name]](set)
    for step in steps:
        for table, behind in made_by_hooks(step):
            found[table] |= behind
    return dict(found)
