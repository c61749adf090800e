"""Keeps other strategies away from a history, whose old versions no source can give again."""

from collections.abc import Sequence

from dpone.contracts.errors import Exit, failure
from dpone.contracts.plan import VALID_TO, Target
from dpone.runtime.sources.source import Column
from dpone.runtime.target.state import TargetState


def require_history_kept(sink: Target, target: TargetState, columns: Sequence[Column]) -> None:
    """A model may copy a history's columns. Its table is then no history of its own."""
    if sink.strategy.keeps_history or not (target.info and VALID_TO in target.info.columns):
        return
    if VALID_TO not in {*target.writer.columns, *(column.name for column in columns)}:
        raise failure(
            "DPONE_HISTORY_AT_RISK",
            f"{sink.table} holds the history of its rows, which {sink.strategy.mode} would lose.",
            "Keep `mode: scd2`, or load into another table. To give the history up for good,"
            " drop the table and run with --full-refresh.",
            stage="stage",
            exit_code=Exit.SAFETY,
        )
