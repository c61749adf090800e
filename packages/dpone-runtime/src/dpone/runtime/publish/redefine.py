"""Copies of the target with the load's columns and the pipeline's design, and all else kept."""

import logging
from dataclasses import replace

from dpone.contracts.design import Design
from dpone.contracts.errors import failure
from dpone.contracts.model import sha256
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.definition import ColumnDefinition, Definition
from dpone.runtime.clickhouse.tables import TableInfo, describe_tables
from dpone.runtime.extract.attempt import Attempt
from dpone.runtime.extract.design import (
    apply_design,
    changed_keys,
    create_designed,
    default_codec,
    new_definition,
    require_foldable,
)
from dpone.runtime.publish.rewrite import rewrite_rows
from dpone.runtime.target.authored import Authored
from dpone.runtime.target.contents import read_contents
from dpone.runtime.target.state import ExistingTable, TargetState


def copy_of(attempt: Attempt, role: str, of: TableInfo) -> str:
    """An empty table with the whole definition."""
    name = attempt.scratch.create(role, f"AS {attempt.schema.sql(of.name)}")
    if not of.keeps_every_row:
        attempt.scratch.uncounted.add(name)
    return name


def empty_successor(attempt: Attempt, role: str, target: TargetState) -> str:
    """The table for a load that replaces every row."""
    if not target.info or target.own:
        return create_designed(attempt, role, new_definition(attempt, target.info))
    if created := _redefined(attempt, role, target, target.info, replacing=True):
        return created[0]
    return copy_of(attempt, role, target.info)


def evolved(
    attempt: Attempt, target: TargetState, old: ExistingTable, staged: str
) -> ExistingTable | None:
    """A copy of the target with its rows. None if neither its columns nor its design change."""
    schema, scratch = attempt.schema, attempt.scratch
    if not (created := _redefined(attempt, "evolved", target, old.info, replacing=False)):
        return None
    name, same_files = created
    if same_files:
        schema.link(name, old.info.name, sorted(old.contents.partitions))
        schema.alter(name, _column_changes(attempt))
    else:
        rewrite_rows(attempt, old.info, name, staged)
    schema.catch_up(name)
    scratch.rows[name] = old.rows
    info = _describe(attempt, name)
    if not (info.keeps_every_row and old.info.keeps_every_row):
        scratch.uncounted.add(name)
    rows = schema.count(name) if name in scratch.uncounted else old.rows
    if not (contents := read_contents(schema, [name]).get(name)):
        raise scratch.miscount(0, old.rows)
    return ExistingTable(info, contents, rows)


def log_changes(attempt: Attempt, target: TargetState) -> None:
    """Whoever reads the table may depend on these."""
    shape, old = attempt.shape, target.info.columns if target.info else {}
    changes = [f"{n} from {old[n].type.text} to {of.text}" for n, of in shape.retyped.items()]
    changes = [f"changing {each}" for each in changes] + [f"dropping {n}" for n in shape.dropped]
    if changes:
        logging.getLogger(__name__).warning("%s: %s.", attempt.step.name, "; ".join(changes))


def authored_after(attempt: Attempt, target: TargetState, definition: str) -> Authored:
    """The journal's record of the table that a load leaves, whose `definition` this is."""
    before, shape, sink = target.authored, attempt.shape, attempt.step.target
    existing = target.info.columns if target.info else {}
    types = {name: existing[name].type for name in target.chosen if name not in shape.dropped}
    types |= {name: of for name, of in shape.retyped.items() if name in types}
    types |= {field.name: field.type for field in shape.fields if field.name not in existing}
    if sink.shared:  # Another process must not widen what this one declares.
        types = {name: of for name, of in types.items() if name not in sink.column_types}
    design = _declared(attempt, target)
    return Authored(
        created=before.created,
        types={name: of.text for name, of in sorted(types.items())},
        design=design if not sink.shared else _joined(before.design, design),
        definition=sha256(definition.encode()),
    )


def _redefined(
    attempt: Attempt, role: str, target: TargetState, info: TableInfo, *, replacing: bool
) -> tuple[str, bool] | None:
    """An empty table, unless the target is as it should be, and whether it takes the old files.

    If it does, its columns are yet to be changed.
    """
    sink, shape, authored = attempt.step.target, attempt.shape, target.authored
    # Only a sort key that was extended by hand has a primary key of its own.
    anew = replacing and " PRIMARY KEY " not in info.definition
    keys = changed_keys(attempt.schema, sink, info, anew=anew) if authored.created else {}
    design = _declared(attempt, target)
    # Where processes share a table, each leaves alone what it does not declare.
    before = Design() if sink.shared else authored.design
    edited = (_joined(authored.design, design) if sink.shared else design) != authored.design
    altered = design != Design() and authored.definition != sha256(info.definition.encode())
    if not (keys or edited or altered):
        if info.family != "MergeTree":
            require_foldable(attempt, Definition.parse(info.definition))
        if not shape.evolves:
            return None
        in_use = any(map(info.is_referenced, [*shape.retyped, *shape.dropped]))
        if not (replacing or shape.converted or in_use):
            return copy_of(attempt, role, info), True

    wanted = _with_columns(attempt, Definition.parse(info.definition), reorder=replacing)
    for column, to in shape.retyped.items() if authored.created else ():
        # The default follows the type. Any other codec may be somebody's choice.
        if wanted.columns[column].codec == default_codec(sink, column, info.columns[column].type):
            wanted.columns[column].codec = default_codec(sink, column, to)
    if "ORDER BY" in keys:
        wanted.clauses.pop("PRIMARY KEY", None)
    wanted.clauses |= keys
    own_ttl = authored.created or bool(authored.design.ttl)
    apply_design(attempt.schema, wanted, design, before, own_ttl=own_ttl)
    name = create_designed(attempt, role, wanted)
    # Only the server can say whether two spellings mean the same.
    differing = _differences(info, _describe(attempt, name))
    if not authored.created:
        _require_handed_over(attempt, design, authored.design, differing)
    if keys or shape.evolves or differing:
        return name, not (keys or shape.evolves) and differing == ["comment"]
    attempt.scratch.uncounted.discard(name)
    attempt.scratch.drop(name)
    return None


def _declared(attempt: Attempt, target: TargetState) -> Design:
    """A table that processes share keeps the first description that it got."""
    sink = attempt.step.target
    first = target.authored.design.comment if sink.shared else None
    return sink.design.model_copy(update={"comment": first or sink.design.comment})


def _joined(one: Design, other: Design) -> Design:
    parts = {
        key: getattr(one, key) | value if isinstance(value, dict) else value or getattr(one, key)
        for key, value in other
    }
    return Design(**parts)


def _with_columns(attempt: Attempt, table: Definition, *, reorder: bool) -> Definition:
    shape = attempt.shape
    columns = {name: each for name, each in table.columns.items() if name not in shape.dropped}
    columns |= {name: replace(columns[name], type=of.text) for name, of in shape.retyped.items()}
    columns |= {name: ColumnDefinition(shape.columns[name].text) for name in shape.added}
    if reorder and shape.follows:
        columns = {name: columns[name] for name in shape.columns} | columns
    if any(of.nullable for of in shape.retyped.values()):
        table.settings["allow_nullable_key"] = "1"
    return replace(table, columns=columns)


def _column_changes(attempt: Attempt) -> list[str]:
    shape = attempt.shape
    return [
        *(f"DROP COLUMN {sql.name(name)}" for name in shape.dropped),
        *(f"MODIFY COLUMN {sql.name(name)} {of.text}" for name, of in shape.retyped.items()),
        *(f"ADD COLUMN {sql.name(name)} {shape.columns[name].text}" for name in shape.added),
    ]


def _differences(old: TableInfo, new: TableInfo) -> list[str]:
    """The parts of a design in which two tables differ."""

    def parts(info: TableInfo) -> dict[str, object]:
        table = Definition.parse(info.definition)
        both = old.columns.keys() & new.columns.keys()
        return {
            "engine": table.engine,
            "ttl": table.clauses.get("TTL"),
            "codecs": {name: table.columns[name].codec for name in both},
            "indexes": table.indexes,
            "settings": table.settings | {"allow_nullable_key": "1"},
            "comment": table.comment,
        }

    before = parts(old)
    return [key for key, value in parts(new).items() if before[key] != value]


def _require_handed_over(
    attempt: Attempt, design: Design, before: Design, differing: list[str]
) -> None:
    """A part of a table made by hand becomes the pipeline's once the two have agreed on it."""
    for key in differing:
        if key != "comment" and getattr(design, key) and not getattr(before, key):
            raise failure(
                "DPONE_TARGET_DESIGN_DIFFERS",
                f"`{key}` is not what {attempt.step.target.table} has, and dpone did not create"
                " that table.",
                f"Remove `{key}`, or make it and the table agree for one run. From then on, dpone"
                " applies your edits of it.",
                stage="publish",
            )


def _describe(attempt: Attempt, name: str) -> TableInfo:
    if not (info := describe_tables(attempt.schema, [name]).get(name)):
        raise attempt.scratch.miscount(0, attempt.scratch.rows[name])
    return info
