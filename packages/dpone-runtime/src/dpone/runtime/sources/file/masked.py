"""Refuses files from which a masked value would reach ClickHouse by another way."""

from collections.abc import Collection, Iterable, Mapping

from dpone.contracts.errors import DponeError, failure
from dpone.contracts.plan import Step, Target
from dpone.runtime.sources.file.files import File
from dpone.runtime.sources.masked_errors import without_values


def require_no_mask_on_paths(sink: Target, path_columns: Iterable[str]) -> None:
    if masked := [name for name in map(sink.name_of, path_columns) if name in sink.mask]:
        raise failure(
            "DPONE_FILE_OPTION_INVALID",
            f"{masked[0]} cannot be masked: its values are in the files' paths, which dpone keeps"
            " in ClickHouse to know what it has loaded.",
            "Write the files under paths without these values, or remove the mask.",
            stage="read",
        )


def require_no_row_as_names(
    step: Step, headers: Mapping[tuple[str, ...], File], loaded: Collection[str]
) -> None:
    """A file without a header has values for names, which the error for new columns would show.

    `loaded` are the target's columns.
    """
    sink = step.target
    if not (sink.mask and loaded) or step.source.columns:
        return
    known = {*loaded, *sink.mask}
    for header, file in headers.items():
        if header and known.isdisjoint(map(sink.name_of, header)):
            raise file.error(
                "HEADER",
                f"it has none of the columns of {sink.table}",
                "Give the file its header, or list the columns to load in source.options.columns.",
            )


def without_cells(warning: DponeError, names: Collection[str]) -> DponeError:
    """A warning quotes a cell, which in a new column or under a misspelt mask may be a secret."""
    [problem] = warning.problems
    message = without_values(problem.message, names.__contains__)
    return DponeError(problem.model_copy(update={"message": message}))
