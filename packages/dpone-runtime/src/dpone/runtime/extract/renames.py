"""Recognises a column that the source has renamed, and says how to keep its history."""

import json
import re
from collections.abc import Mapping

from dpone.contracts.design import NULL_FLAG
from dpone.contracts.errors import DponeError, failure
from dpone.contracts.plan import Step
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.tables import TableInfo
from dpone.runtime.clickhouse.types import Type
from dpone.runtime.sources.renamed_columns import in_each_others_place


def find_renames(before: Mapping[str, Type], now: Mapping[str, Type]) -> dict[str, str]:
    """Old names with their new ones: respelt, or of a like type between the same neighbours."""
    gone, come = [n for n in before if n not in now], [n for n in now if n not in before]
    respelt = [(a, b) for a in gone for b in come if _letters(a) == _letters(b)]
    in_place = in_each_others_place(before, now)
    renames: dict[str, str] = {}
    for old, new in respelt + [(a, b) for a, b in in_place if _kind(before[a]) == _kind(now[b])]:
        if old not in renames and new not in renames.values():
            renames[old] = new
    return renames


def renamed(step: Step, table: TableInfo, renames: Mapping[str, str]) -> DponeError:
    pairs = ", ".join(f"{old} to {new}" for old, new in renames.items())
    given = {ours: theirs for theirs, ours in step.target.rename.items()}
    entries = (f"{_yaml(given.get(new, new))}: {_yaml(old)}" for old, new in renames.items())
    mapping = ", ".join(entries)
    fix = f"To keep the target's name, set sink.options.rename: {{{mapping}}}"
    fix += ", with the source's own spelling on the left." if step.target.column_names else "."
    listed = () if step.target.contracted else step.source.columns or ()
    if renames.keys() & {step.source.cursor, *listed}:
        fix += " Under `source`, write the new name."
    # ClickHouse cannot rename a column of a key.
    if not any(table.is_in_key(old) for old in renames):
        both = [(a + end, b + end) for a, b in renames.items() for end in ("", NULL_FLAG)]
        changes = (
            f"RENAME COLUMN {sql.name(a)} TO {sql.name(b)}" for a, b in both if a in table.columns
        )
        statement = f"ALTER TABLE {sql.table(step.target.table)} {', '.join(changes)}"
        fix += f" To take the new one, run: {statement}."
    otherwise = "set sink.options.schema_evolution.on_missing_column: keep"
    if step.target.on_missing_column == "drop":
        otherwise = "delete the old column's values yourself, with ALTER TABLE … DROP COLUMN"
    return failure(
        "DPONE_SCHEMA_DRIFT",
        f"The source seems to have renamed {pairs}, and {step.target.table} has the old name.",
        f"{fix} If it is no rename, {otherwise}.",
        stage="stage",
    )


def _kind(of: Type) -> str:
    return "number" if of.exact_number else "time" if of.temporal else of.name


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _yaml(name: str) -> str:
    return name if name.isidentifier() else json.dumps(name, ensure_ascii=False)
