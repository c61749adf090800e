"""What each strategy takes out of the target and puts into it: a module for each mode."""

from dataclasses import replace
from importlib import import_module

from dpone.contracts.plan import Step
from dpone.contracts.run import RunOptions
from dpone.runtime.strategies.strategy import LoadStrategy


def choose_strategy(step: Step, options: RunOptions) -> LoadStrategy:
    strategy: LoadStrategy = import_module(f"{__name__}.{step.target.strategy.mode}").STRATEGY
    if not options.full_refresh:
        return strategy
    # Replacing these would drop the other processes' rows, or the versions that the source lacks.
    keeps_rows = step.target.shared or step.target.strategy.keeps_history
    replaces = strategy.reading.replaces or not keeps_rows
    return replace(
        strategy, reading=replace(strategy.reading, by_interval=False, replaces=replaces)
    )
