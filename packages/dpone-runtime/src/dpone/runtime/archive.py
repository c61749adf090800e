"""Keeps a full refresh from deleting the rows that only an append's target still has."""

from dpone.contracts.errors import Exit, failure
from dpone.runtime.clickhouse import sql
from dpone.runtime.extract.extract import Extracted
from dpone.runtime.request import Request
from dpone.runtime.target.state import TargetState
from dpone.runtime.views.definition import unexpired


def require_archive_kept(request: Request, extracted: Extracted, target: TargetState) -> None:
    """Files are left to their ledger.

    A refresh often follows an edit of the pipeline, so rows are matched by what that leaves alone.
    """
    step, attempt, staged = request.step, extracted.attempt, extracted.staged
    appends = step.target.strategy.mode == "incremental_append" and extracted.read.current
    if not (appends and extracted.plan.replaces and target.info) or request.options.drop_archived:
        return
    schema, have = attempt.schema, target.info.columns
    clear = have.keys() & {*target.writer.filled} - {*target.writer.masks, *step.target.mask}
    steady = [
        field.name
        for field in attempt.shape.fields
        if field.name in clear and have[field.name].type.text == field.type.text
    ]
    if step.source.cursor in steady:
        steady = [str(step.source.cursor)]
    elif not step.source.table:  # New SQL may give other values in every column.
        steady = []
    row = f"{sql.row(steady) if steady else 0} AS __dpone__row"
    alive = unexpired(target.info)
    both = (
        f"SELECT {row}, 1 AS __dpone__held FROM {schema.sql(target.info.name)} WHERE {alive}"
        f" UNION ALL SELECT {row}, -1 FROM {schema.sql(staged.table)}"
    )
    rows = staged.rows + (target.table.rows if target.table else 0)
    surplus = "SELECT sum(__dpone__held) AS n FROM {} GROUP BY __dpone__row HAVING n > 0"
    slices = attempt.scratch.sliced(both, ["__dpone__row"], rows)
    if lost := sum(schema.value(f"SELECT sum(n) FROM ({surplus.format(s)})") for s in slices):
        raise failure(
            "DPONE_ROWS_ARCHIVED",
            f"--full-refresh would drop from {step.target.table} {lost:,} rows that the source no"
            " longer gives, and that may exist nowhere else.",
            "Run without --full-refresh, or add --drop-archived to give up those rows.",
            stage="gates",
            exit_code=Exit.SAFETY,
        )
