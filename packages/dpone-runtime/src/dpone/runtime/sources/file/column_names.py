"""Refuses files that call one column by two names, which would load as two half-empty columns."""

import re
from collections.abc import Callable, Mapping, Sequence

from dpone.runtime.sources.file.files import File
from dpone.runtime.sources.renamed_columns import in_each_others_place

FileByHeader = Mapping[tuple[str, ...], File]


def require_one_spelling(headers: FileByHeader, before: Sequence[str]) -> None:
    """Such as `id` and `ID`. Earlier loads had the columns `before`."""
    groups = [set(before), *map(set, headers)]
    spellings: dict[str, str] = {}
    for names, file in [(before, None), *headers.items()]:
        for name in names:
            other = spellings.setdefault(re.sub(r"[\s_-]", "", name).casefold(), name)
            if file and other != name and not any({name, other} <= each for each in groups):
                raise file.error(
                    "HEADER",
                    f"the column {name!r} is spelt {other!r} in an earlier file",
                    "Spell it alike in all files. If all have the same columns in the same order,"
                    " source.options.names with skip_rows: 1 replaces the header of every CSV file"
                    " or workbook.",
                )


def require_no_rename(
    headers: FileByHeader, before: Sequence[str], is_loaded: Callable[[str], bool]
) -> None:
    """Fails if a file has a column that none had before, in the place of one that it lacks."""
    known = dict.fromkeys(before)
    for names, file in headers.items():
        for old, new in in_each_others_place(known, dict.fromkeys(names)) if names else ():
            if is_loaded(old) and is_loaded(new):
                raise file.error(
                    "HEADER",
                    f"where earlier files have the column {old!r}, it has a new one, {new!r}",
                    "If it was renamed, spell it alike in all files. Or, once the earlier files are"
                    " appended or merged, archive them and map the new name to the old in"
                    " sink.options.rename. If these are two columns, set"
                    " sink.options.schema_evolution.on_missing_column to keep.",
                )
        known |= dict.fromkeys(names)
