"""Renders an overview as the page. A user's text is only ever text, or percent-encoded in an ID."""

from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from hashlib import sha256
from urllib.parse import quote

from jinja2 import Environment, StrictUndefined

from dpone.api.health import WORST_FIRST, Health, worst
from dpone.api.lineage import Dataset, Process
from dpone.api.overview import Overview
from dpone.cli.scaffolding import scaffold
from dpone.cli.site.incidents import incidents
from dpone.cli.site.masking import masked, masked_sql
from dpone.cli.text import command_line, count, figure, visible
from dpone.manifest.graph import reach

GENERATOR = '<meta name="generator" content="dpone docs">'


def render(title: str, environment: str | None, found: Overview, missing: Mapping[str, str]) -> str:
    """`missing` says why a connection gave no loads. What is only upstream shows no steps."""
    lineage, selected = found.lineage, set(found.selected)
    pipelines = defaultdict[str, list[Process]](list)
    for id in sorted(selected):
        pipelines[id[0]].append(lineage.processes[id])
    own = {lineage.processes[id].target for id in selected}
    own |= lineage.views_of(own)
    shown = [lineage.processes[id] for id in lineage.with_upstream(selected)]
    start = [key for process in shown for key in (process.target, *process.checked)]
    start += lineage.views_of({process.target for process in shown})
    keys = reach(start, {key: dataset.inputs for key, dataset in lineage.datasets.items()})
    datasets = {key: lineage.datasets[key] for key in sorted(keys)}
    healths = {key: _health(found, dataset) for key, dataset in datasets.items()}
    counts = Counter(healths[key] for key in own)

    files = scaffold.template("site")
    jinja = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    jinja.filters |= {"masked": masked, "sql": masked_sql, "of": count, "visible": visible}
    jinja.filters |= {"number": figure, "span": lambda seconds: timedelta(seconds=seconds)}
    jinja.filters |= {"id": partial(quote, safe="@:/*", errors="replace")}
    jinja.filters["extract"] = lambda key, mapping: mapping[key]
    return jinja.from_string(files["index.html"]).render(
        {"title": title, "environment": environment, "missing": missing, "found": found},
        pipelines=pipelines,
        selected=selected,
        own=own,
        datasets=datasets,
        healths=healths,
        states={
            name: worst(found.health[each.id].health for each in listed) if environment else None
            for name, listed in pipelines.items()
        },
        order=WORST_FIRST,
        counts={health: counts[health] for health in WORST_FIRST if counts[health]},
        incidents=incidents(found, own),
        columns={id: _columns(found, lineage.processes[id]) for id in selected},
        command=lambda *words: command_line(
            *words, *["--env", environment] * (environment != "dev")
        ),
        last_run=max((s.started_at for s in found.health.values() if s.started_at), default=None),
        built=datetime.now(UTC),
        generator=GENERATOR,
        style=files["site.css"],
        script=files["graph.js"] + files["site.js"],
        digest=lambda text: b64encode(sha256(text.encode()).digest()).decode(),
    )


def _health(found: Overview, dataset: Dataset) -> Health | None:
    """A table is as bad as its worst writer. A rollup that no process loads follows its tables."""
    ids = found.lineage.writers([dataset.key]) & found.health.keys()
    health = worst(found.health[id].health for id in ids) if ids else None
    if dataset.writers or health not in ("failed", "warning"):
        return health
    return "stale" if health == "failed" else "ok"


def _columns(found: Overview, process: Process) -> tuple[str, Mapping[str, str | None]]:
    """Where the list of columns comes from, and each column's type."""
    if live := found.columns.get(process.id):
        return "the target", live
    compiled, target = process.compiled, process.step.target
    listed = process.pipeline.compilation.columns.get(compiled.table, {})
    types = {**target.types_from(listed), **target.column_types}
    known = {name: types.get(name) for name in compiled.columns or ()}
    return "the contract" if compiled.contract else "columns.yaml", known
