"""A table's design, and the engines on which each strategy stays right."""

from collections.abc import Collection

from pydantic import Field

from dpone.contracts.lexer import Token, comma_separated, tokenize
from dpone.contracts.model import Model

# These add up the rows that share a sort key.
AGGREGATING = ("SummingMergeTree", "AggregatingMergeTree")
ENGINES = ("MergeTree", "ReplacingMergeTree", *AGGREGATING)
# After an array's name, it names the column that is true where the source's array is NULL.
NULL_FLAG = "__is_null"


class Design(Model):
    """What a pipeline declares of its table, beside the columns and keys. Texts are SQL."""

    engine: str | None = Field(default=None, description="With its arguments; never Replicated.")
    ttl: str | None = None
    codecs: dict[str, str] = {}
    indexes: dict[str, str] = {}
    settings: dict[str, int | str] = {}
    comment: str | None = Field(default=None, description="Plain text.")

    @property
    def family(self) -> str | None:
        return self.engine and self.engine.partition("(")[0].strip()

    @property
    def keeps_every_row(self) -> bool:
        return self.family in (None, "MergeTree") and not self.ttl

    @property
    def expressions(self) -> list[str]:
        """The SQL in it that reads columns."""
        return [text for text in (self.engine, self.ttl, *self.indexes.values()) if text]


def listed(sql: str) -> list[list[Token]]:
    """The tokens of each item of a list with commas."""
    return comma_separated(tokenize(sql, "clickhouse"))


def names_in(*texts: str) -> set[str]:
    """Every word that may be a column's name."""
    return {token.name for text in texts for token in tokenize(text, "clickhouse") if token.name}


def engine_fault(
    family: str, mode: str, unique_key: Collection[str], sort_key: Collection[str]
) -> tuple[str, str] | None:
    """Why a strategy would go wrong on this engine, and what to do about it."""
    plain = "set sink.options.engine to MergeTree"
    if family == "MergeTree":
        return None
    if family not in ENGINES:
        return "would not keep rows as loaded", "Load into a MergeTree, and build this one from it."
    if mode not in ("full_refresh", "partition_replace", "incremental_merge"):
        return (
            f"folds rows, so {mode} could not tell which it has loaded",
            f"Use full_refresh, partition_replace or incremental_merge, or {plain}.",
        )
    if not set(unique_key) <= set(sort_key) or not (unique_key or family in AGGREGATING):
        return (
            f"would fold distinct rows that share the sort key ({', '.join(sort_key)})",
            f"Set a unique_key whose columns are all in order_by, or {plain}.",
        )
    if not sort_key:
        return "would fold all rows into one", "Set order_by to the columns that rows group by."
    return None
