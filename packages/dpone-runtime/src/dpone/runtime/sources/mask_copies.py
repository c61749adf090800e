"""Stops a column that is new in the source from bringing a masked column's values in clear."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from dpone.contracts.errors import Exit, failure
from dpone.runtime.sources.casts import decoded

# Unrelated columns are often equal in these.
_COMMONPLACE = r"^(0*\.?0*|1|true|false|t|f)$"


def require_no_copy(name: str, values: pa.Array, masked: str, secrets: pa.Array) -> None:
    """Refuses the new column `name` if most of its values are those of the column `masked`.

    Under a similar name, a value also counts where the masked column has none, as after a rename.
    """
    ours, theirs = _telling(values), _telling(secrets)
    if ours is None or theirs is None:
        return
    copied = pc.equal(ours, theirs).true_count
    one, other = (re.sub(r"[\W_]", "", each).casefold() for each in (name, masked))
    if (one in other or other in one) and secrets.type in (values.type, pa.null()):
        copied += pc.and_(ours.is_valid(), theirs.is_null()).true_count
    if 2 * copied > len(ours) - ours.null_count:
        raise failure(
            "DPONE_MASKED_COPY",
            f"The new column {name} seems to hold the values of {masked}, which is masked.",
            f"Add {name} to sink.options.mask, or list it under source.options.exclude_columns."
            " To load it in clear, give its type under sink.options.column_types.",
            stage="stage",
            exit_code=Exit.SAFETY,
        )


def _telling(values: pa.Array) -> pa.Array | None:
    """As text, with NULL for those that say nothing. None for a type that has no text."""
    try:
        text = decoded(values).cast(pa.large_string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    text = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    return pc.if_else(pc.match_substring_regex(text, _COMMONPLACE), None, text)
