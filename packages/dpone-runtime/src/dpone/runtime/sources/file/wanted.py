"""What a target asks of the types of a file's columns."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from dpone.contracts.plan import FileSource
from dpone.runtime.clickhouse.types import parse
from dpone.runtime.sources.source import Column


@dataclass(frozen=True)
class Wanted:
    """The `empty` columns have never had a value, so their type in the target means nothing."""

    types: Mapping[str, str]
    empty: Collection[str] = ()

    def type(self, name: str) -> str | None:
        return None if name in self.empty else self.types.get(name)

    def text_column(self, name: str, otherwise: str = "String") -> Column:
        """A column whose text the runtime converts."""
        type = parse(self.type(name) or otherwise).with_nulls(True)
        return Column(name, type.text, "text", unchecked=True)


def is_selected(source: FileSource, name: str) -> bool:
    return name in (source.columns or [name]) and name not in source.exclude_columns
