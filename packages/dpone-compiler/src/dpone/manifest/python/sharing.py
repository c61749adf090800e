"""Gives a step that leads to several sinks a table, so that it runs once for all of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dpone.contracts.lexer import quoted
from dpone.contracts.plan import DataColumn, Source
from dpone.manifest.python.graph import OUTPUT, Computed, Load, Rows, Stored, upstream
from dpone.manifest.python.sharing_rules import (
    Obstacle,
    check_source,
    depends_on,
    home_of,
    is_repeatable,
    mask_of,
    pre_hooks,
    strategy_of,
)
from dpone.manifest.reading.marked import Map, marked
from dpone.manifest.reading.problems import Problems
from dpone.manifest.sql.types import nullable
from dpone.manifest.steps.contract import Contract

OF_TABLE = ("type", "connection_ref", "connection_type", "connection_id", "table")


@dataclass
class Sharing:
    """Each of the `shared` loads runs a step for some of the `sinks`, and fills a table.

    `kept` says where the step's outputs then are.
    """

    sinks: list[Load]
    problems: Problems
    shared: list[Load] = field(default_factory=list)
    kept: dict[Rows, Stored] = field(default_factory=dict)
    _fed: dict[str, list[Load]] = field(default_factory=dict)  # By a shared load's process.

    def arrange(self) -> None:
        """From the last step to the first, since sharing one may leave a single reader above it."""
        steps: dict[str, list[Computed]] = {}
        for rows in dict.fromkeys(each for load in self.sinks for each in upstream(load.rows)):
            if isinstance(rows, Computed):
                steps.setdefault(rows.name, []).append(rows)
        refused: set[Rows] = set()
        for outputs in reversed(steps.values()):
            loads = (*self.sinks, *self.shared)
            readers = sum(_computes(load.rows, outputs, self.kept) for load in loads)
            if readers < 2 or refused.intersection(outputs):
                continue
            sinks = [load for load in self.sinks if _computes(load.rows, outputs, {})]
            try:
                self._share(outputs, sinks)
            except Obstacle as obstacle:
                if not is_repeatable(outputs, sinks, self.sinks):
                    self._refuse(outputs[0], sinks, obstacle)
                    refused.update(upstream(outputs[0]))
        self._move_pre_hooks()

    def checked(self, load: Load, source: Source) -> Source | None:
        """A load's source, unless its SQL turns out to be of a kind that cannot be shared."""
        if isinstance(load.rows, Computed) and (sinks := self._fed.get(load.process)):
            try:
                check_source(source, sinks)
            except Obstacle as obstacle:
                self._refuse(load.rows, sinks, obstacle)
                return None
        return source

    def _share(self, outputs: Sequence[Computed], sinks: list[Load]) -> None:
        rows = replace(outputs[0], parts=tuple(outputs) if len(outputs) > 1 else ())
        name = rows.name + "_rows" * any(load.process == rows.name for load in self.sinks)
        mask, (strategy, partition_by, cursor) = mask_of(rows, sinks), strategy_of(rows, sinks)
        beside = home_of(outputs, sinks, mask)
        table, mark = beside.keys.child("table"), rows.mark
        own = {"schema": table.get("schema"), "name": f"{table.get('name')}__{name}"}
        place = Map(beside.keys.only(*OF_TABLE), mark, dict.fromkeys(OF_TABLE, mark))
        place = place.put("table", marked(own, mark), mark)
        keys = place.put("strategy", marked(strategy, mark), mark)
        options = beside.keys.child("options").only("load_governance")
        if mask:
            options = options.put("mask", marked(mask, mark), mark)
        if partition_by:
            options = options.put("partition_by", partition_by, mark)
            place = place.put("options", marked({"incremental_column": cursor}, mark), mark)
        if options:
            keys = keys.put("options", options)
        if waits := depends_on(sinks, self.sinks):
            keys = keys.put("depends_on", marked(waits, mark), mark)
        # Each reader checks the model's rules itself, so that a sink can set bad rows aside.
        columns, keyed = rows.model.columns, {cursor, *strategy.get("unique_key", ())}
        types = {c.name: c.type if c.name in keyed else nullable(c.type) for c in columns}
        model = Contract(name, tuple(DataColumn(name=n, type=of) for n, of in types.items()))
        self.shared.insert(0, Load(name, rows, keys, Stored(name, place, model)))
        self._fed[name], hashed = sinks, tuple(each for each in mask if mask[each] == "hash")
        for output in outputs:
            read = _query_of(output, place) if rows.parts else place
            self.kept[output] = Stored(name, read, output.model, hashed=hashed)

    def _move_pre_hooks(self) -> None:
        """A sink's hooks may prepare what a step reads, so the first shared load runs them."""
        taken: dict[str, str] = {}
        for n, load in enumerate(self.shared):
            hooked = [sink for sink in self._fed[load.process] if pre_hooks(sink)]
            hooks: list[Any] = []
            for sink in (sink for sink in hooked if sink.process not in taken):
                hooks += [hook for hook in pre_hooks(sink) if hook not in hooks]
                taken[sink.process] = load.process
            keys, mark = _with_pre_hooks(load, hooks).keys, load.keys.mark
            if earlier := sorted({taken[sink.process] for sink in hooked} - {load.process}):
                waits = [*keys.get("depends_on", ()), *earlier]
                keys = keys.put("depends_on", marked(waits, mark), mark)
            self.shared[n] = replace(load, keys=keys)
        self.sinks = [_with_pre_hooks(s, []) if s.process in taken else s for s in self.sinks]

    def _refuse(self, rows: Computed, sinks: Sequence[Load], obstacle: Obstacle) -> None:
        why, fix = obstacle.args
        names = " and ".join(sink.process for sink in sinks)
        self.problems.add(
            "DPONE_STEP_NOT_SHARED",
            rows.mark,
            f"'{rows.name}' would run again for each of {names}, which could then disagree: {why}.",
            f"{fix} If they need not agree, call {rows.of.name}.step(…) once for each.",
        )


def _computes(rows: Rows, outputs: Sequence[Rows], kept: Mapping[Rows, Stored]) -> bool:
    if rows in outputs or not isinstance(rows, Computed) or rows in kept:
        return rows in outputs
    return any(_computes(each, outputs, kept) for each in rows.inputs.values())


def _with_pre_hooks(load: Load, hooks: list[Any]) -> Load:
    if not (hooks or pre_hooks(load)):
        return load
    # No Airflow task can come between an inline hook and its load.
    hooks = sorted(hooks, key=lambda h: h.child("execution").get("airflow") != "separate_task")
    options = load.keys.child("options")
    listed = options.child("hooks").put("pre_hook", marked(hooks, load.keys.mark))
    return replace(load, keys=load.keys.put("options", options.put("hooks", listed)))


def _query_of(output: Computed, place: Map) -> Map:
    """The keys of a source that reads one output from the table of several."""
    columns = (
        f"{quoted(output.shared_name(name))} AS {quoted(name)}" for name in output.model.names
    )
    table = ".".join(quoted(str(part)) for part in place["table"].values())
    rows = f"SELECT * FROM {table} WHERE {OUTPUT} = '{output.output}'"
    options = {"query": {"sql": f"SELECT {', '.join(columns)} FROM ({rows})"}}
    return place.without("table").put("options", marked(options, place.mark), place.mark)
