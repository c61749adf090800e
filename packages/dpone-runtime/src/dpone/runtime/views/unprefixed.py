"""Refuses, under a `database_prefix`, to read the project's tables through someone else's view."""

from dpone.contracts.errors import Exit, failure
from dpone.contracts.plan import Step
from dpone.runtime.sources.sessions import Sessions
from dpone.runtime.views.graph import tables_behind
from dpone.runtime.views.order import reads


def require_own_rows(step: Step, sessions: Sessions) -> None:
    """A view that no hook creates has no prefixed copy, so it shows another environment's rows."""
    if not (prefix := sessions.bindings.prefix):
        return
    for ref in step.source.connections:
        others = {
            t for on, t in reads(step) if on == ref and not t.schema_name.startswith(prefix.text)
        }
        for table, behind in tables_behind(sessions.source(ref), others).items() if others else ():
            if own := sorted(str(each) for each in behind if prefix.covers(ref, each)):
                raise failure(
                    "DPONE_VIEW_UNPREFIXED",
                    f"{table} is made from {own[0]}, and so lacks what this environment loads into"
                    f" {prefix.text}{own[0]}.",
                    f"Create {table} and its views with IF NOT EXISTS in a post_hook of the process"
                    f" that loads {own[0]}. Each prefix then gets its own.",
                    stage="source",
                    exit_code=Exit.SAFETY,
                )
