"""Shortens the start of a process that is dpone's own, not of a program that embeds dpone."""

import sys
from collections.abc import Iterable

from dpone.contracts.bindings import Bindings
from dpone.contracts.connectors import PLUGIN
from dpone.contracts.plan import Plan


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("This run has no use for pandas.", name=name)


def trim_imports(plans: Iterable[Plan], bindings: Bindings) -> None:
    """Hides pandas from Arrow, which would import it at a cost of 0.2 s and 40 MB.

    Arrow looks for it only once, so a run that calls Python or a plugin leaves it visible.
    """
    for plan in plans:
        connections = (ref for step in plan.steps for ref in step.connections)
        if _calls_python(plan, bindings) or any(ref.type == PLUGIN.type for ref in connections):
            return
    sys.meta_path.insert(0, _NoPandas())


def _calls_python(plan: Plan, bindings: Bindings) -> bool:
    """A portable step is in the program, but is called only on Spark."""
    if not (program := plan.program):
        return False
    sources = (step.source.implemented(bindings.implementations) for step in plan.steps)
    called = any(not each.query for source in sources for each in source.all_functions)
    return called or bool(program.lifespan or program.middleware or program.on_failure)
