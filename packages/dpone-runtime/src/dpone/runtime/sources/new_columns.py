"""Keeps a column that is new in the source out of a masked table, until the pipeline names it."""

import json
from collections.abc import Collection, Mapping

from dpone.contracts.errors import Exit, failure
from dpone.contracts.names import snake_case
from dpone.contracts.plan import Step
from dpone.runtime.sources.select_list import is_written_out
from dpone.runtime.sources.source import Column


def require_decided(step: Step, loaded: Mapping[str, Column], known: Collection[str]) -> None:
    """`loaded` has the source's columns under the target's names, of which some are `known`."""
    source, sink = step.source, step.target
    if source.columns:  # A contract, and the model of a Python step, fill this in too.
        return
    named = {*known, *sink.mask, *sink.column_types, *sink.rename.values()}
    named.add(sink.name_of(source.file_options.file_column or ""))
    # As when `column_names` is set or removed.
    respelt = {snake_case(name) for name in known if name not in (*loaded, *sink.mask)}
    query, ref = getattr(source, "sql", None), source.connection
    new = {
        column.name: name
        for name, column in loaded.items()
        if not (name in named or column.bookkeeping or snake_case(name) in respelt)
        and not (query and ref and is_written_out(column.name, query, ref.type))
    }
    if not new:
        return
    theirs, ours = (
        [json.dumps(name, ensure_ascii=False) for name in names] for names in (new, new.values())
    )
    masks = ", ".join(f'{name}: "null"' for name in ours)
    kept = ", ".join(map("{}: {}".format, theirs, ours))
    raise failure(
        "DPONE_MASK_UNDECIDED",
        f"The source has gained {', '.join(new)}, which would reach {sink.table} in clear, though"
        " this process masks personal data.",
        f"Add each new column to one of these keys. To mask it, sink.options.mask: {{{masks}}}, or"
        f" `hash`. To leave it out, source.options.exclude_columns: [{', '.join(theirs)}]. To load"
        f" it in clear, sink.options.rename: {{{kept}}}.",
        stage="stage",
        exit_code=Exit.SAFETY,
    )
