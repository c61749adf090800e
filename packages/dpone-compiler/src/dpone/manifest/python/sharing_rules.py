"""What the table of a step that several sinks share must be like, or why there can be none."""

from collections.abc import Collection, Sequence
from typing import Any

from dpone.contracts.plan import Source
from dpone.manifest.python.graph import Computed, Load, Stored, first_stored, upstream
from dpone.manifest.python.masked import masked_columns, masked_upstream
from dpone.manifest.reading.marked import Map
from dpone.manifest.steps.interval import reads_an_interval

_CHAIN = "Wire one sink to the step, and the others to that sink."
_LOAD_FIRST = "Load the source with a Sink, and wire the step to that sink."


class Obstacle(Exception):
    """Its arguments are the cause and the remedy."""


def mask_of(rows: Computed, sinks: Sequence[Load]) -> dict[str, str]:
    """What every sink masks is masked on its way into the step's table."""
    if not _direct(rows, sinks):
        return {}
    masks = [masked_columns(sink.rows, sink.keys) for sink in sinks]
    common = (name for name in masks[0] if all(name in each for each in masks))
    return {name: "hash" if any(m[name] == "hash" for m in masks) else "null" for name in common}


def home_of(outputs: Sequence[Computed], sinks: Sequence[Load], mask: Collection[str]) -> Load:
    """The sink beside whose table the step's is kept, and on whose connection all hooks run."""
    homes = sorted(sinks, key=lambda sink: sink.rows not in outputs)
    masks = {sink: masked_columns(sink.rows, sink.keys) for sink in sinks}
    for rows, name in (each for sink in sinks for each in masked_upstream(sink.rows, masks[sink])):
        if rows in outputs and name not in mask:
            # Only a database that has the column in clear anyway may have it once more.
            clear = {_database(s) for s in sinks if s.rows is rows and name not in masks[s]}
            homes = [sink for sink in homes if _database(sink) in clear]
    if not homes:
        raise Obstacle(
            "a table for its rows would hold in clear what a sink masks",
            "Load each output with one Sink that has every mask, and wire the rest to that sink.",
        )
    for sink in (sink for sink in sinks if pre_hooks(sink)):
        on_source = any(hook.get("connector") == "source" for hook in pre_hooks(sink))
        elsewhere = on_source and first_stored(sink.rows) is not first_stored(outputs[0])
        if elsewhere or _database(sink)[0] != _database(homes[0])[0]:
            raise Obstacle(
                f"a pre_hook of {sink.process} needs another connection than the step has",
                "Give that hook to a sink that they all list in depends_on.",
            )
    return homes[0]


def strategy_of(rows: Computed, sinks: Sequence[Load]) -> tuple[dict[str, Any], Any, Any]:
    """The strategy of the step's table, its partitions if it replaces those, and any cursor.

    Behind a cursor the step gives only new rows, so its table must gather them as the sinks do.
    """
    stored = (each for each in upstream(rows) if isinstance(each, Stored))
    cursors = (each.keys.child("options").get("incremental_column") for each in stored)
    if not (cursor := next(filter(None, cursors), None)):
        return {"mode": "full_refresh", "allow_empty": True}, None, None
    [(mode, key, partition_by), *others] = {_gathering(sink) for sink in sinks}
    renamed = any(_option(sink, "rename") for sink in sinks) or {*key} - {*rows.model.names}
    if others or renamed or not _direct(rows, sinks):
        why = f"it gives only rows with a new {cursor}, which the sinks gather in different ways"
        raise Obstacle(why, _LOAD_FIRST)
    strategy: dict[str, Any] = {"mode": mode, **({"unique_key": key} if key else {})}
    asked = [sink.keys.child("strategy") for sink in sinks]
    if deleting := [each for each in asked if each.get("delete_missing")]:
        strategy["delete_missing"] = True
        strategy["allow_empty"] = any(each.get("allow_empty") for each in deleting)
    return strategy, partition_by, cursor


def depends_on(sinks: Sequence[Load], every: Sequence[Load]) -> list[str]:
    """What any of the sinks or their hooks wait for, unless that waits for one of them in turn."""
    later = list(sinks)
    for load in later:  # It grows.
        later += [each for each in every if each not in later and _follows(each, load)]
    waits = {name for sink in sinks for name in _waits(sink)}
    for sink in filter(pre_hooks, sinks):
        if before := next((each for each in later if _follows(sink, each)), None):
            raise Obstacle(
                f"a pre_hook of {sink.process} comes before the step, yet after {before.process}",
                f"Make it a post_hook of {before.process}.",
            )
        waits |= {each.process for each in every if _follows(sink, each)}
    return sorted(waits - {each.process for each in later})


def check_source(source: Source, sinks: Sequence[Load]) -> None:
    """For what only the rendered SQL of the step and its inputs shows."""
    if reads_an_interval(source):
        why = "it selects the run's interval, and runs for other intervals would use its table too"
        raise Obstacle(
            why, f"{_CHAIN} Or load each interval with a Sink, and wire the step to that."
        )
    read = {(ref.name.upper(), table.schema_name, table.name) for ref, table in source.tables}
    for sink in sinks:
        if (*_database(sink), str(sink.keys.child("table").get("name"))) in read:
            fix = f"Wire only {sink.process} to the step, and the others to that sink."
            raise Obstacle(f"it reads the table of {sink.process}", fix)


def is_repeatable(
    outputs: Sequence[Computed], sinks: Sequence[Load], every: Sequence[Load]
) -> bool:
    """Whether it is sure to give each sink the same rows: portable steps over others' tables."""
    loaded = [load.table for load in every if load not in sinks]
    for rows in (each for output in outputs for each in upstream(output)):
        if isinstance(rows, Stored):
            if rows not in loaded:
                return False
        elif rows.of.functions or rows.of.sql or not (rows.portable and rows.portable.repeatable):
            return False
    return not any(map(pre_hooks, sinks))


def pre_hooks(sink: Load) -> list[Map]:
    """Empty if the list is malformed, so that it stays where it is reported."""
    hooks = sink.keys.child("options").child("hooks").get("pre_hook")
    return hooks if isinstance(hooks, list) and all(isinstance(h, Map) for h in hooks) else []


def _direct(rows: Computed, sinks: Sequence[Load]) -> bool:
    """Whether every sink takes this one output as it is."""
    return not rows.parts and all(sink.rows.name == rows.name for sink in sinks)


def _gathering(sink: Load) -> tuple[str, tuple[str, ...], str | None]:
    """A history is made from the same current rows as a merge."""
    strategy = sink.keys.child("strategy")
    mode = str(strategy.get("mode")).replace("scd2", "incremental_merge")
    partition_by = _option(sink, "partition_by") if mode == "partition_replace" else None
    return (
        mode,
        tuple(sorted(_listed(strategy.get("unique_key")))),
        partition_by and str(partition_by),
    )


def _database(sink: Load) -> tuple[str, str]:
    keys = sink.keys
    connection = keys.get("connection_ref") or keys.get("connection_id")
    return str(connection).upper(), str(keys.child("table").get("schema"))


def _follows(load: Load, other: Load) -> bool:
    read = [each.keys.get("table") for each in upstream(load.rows) if isinstance(each, Stored)]
    named = other.process in _waits(load) or other.keys.get("table") in read
    return named and load is not other


def _option(sink: Load, key: str) -> Any:
    return sink.keys.child("options").get(key)


def _waits(load: Load) -> list[str]:
    return _listed(load.keys.get("depends_on"))


def _listed(names: object) -> list[str]:
    return [str(name) for name in (names if isinstance(names, list) else [names]) if name]
