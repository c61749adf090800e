"""Which names a path with wildcards matches."""

import re
from fnmatch import fnmatchcase
from itertools import takewhile

from dpone.contracts.files import has_wildcards

# Hidden names, Hadoop's and Spark's markers, Office's lock files, and uploads that have not ended.
_NOT_DATA = re.compile(
    r"\.|_[^=]*$|~\$|.*(~|_\$folder\$|\._COPYING_"
    r"|\.(tmp|temp|part|partial|filepart|crdownload|inprogress|crc))$",
    re.IGNORECASE,
)


def is_data(name: str) -> bool:
    """Whether a file's or a folder's own name may stand for data."""
    return not _NOT_DATA.match(name)


class Pattern:
    """All matches are under `folder`. A wildcard passes over the folders that hold no data."""

    def __init__(self, path: str) -> None:
        parts = [part for part in path.split("/") if part not in ("", ".")]
        parts += ["*"] * (parts[-1:] in ([], ["**"]))
        self.folder = "/".join(takewhile(lambda part: not has_wildcards(part), parts[:-1]))
        self.is_deep = "/".join(parts[:-1]) != self.folder
        self._parts = parts
        self._known = {"": self._skipping({0})}

    def reaches(self, folder: str) -> bool:
        return bool(self._next_parts(folder))

    def matches(self, name: str) -> bool:
        """Also for a file that `wants` then leaves out."""
        folder, _, own = name.rpartition("/")
        last = len(self._parts) - 1
        return last in self._next_parts(folder) and fnmatchcase(own, self._parts[last])

    def wants(self, name: str) -> bool:
        return _asks_for(self._parts[-1], name.rpartition("/")[2])

    def _next_parts(self, folder: str) -> set[int]:
        """The positions in the pattern that a name in this folder may match."""
        if folder not in self._known:
            parent, _, own = folder.rpartition("/")
            self._known[folder] = self._skipping(
                {
                    at + (part != "**")
                    for at in self._next_parts(parent) - {len(self._parts) - 1}
                    if fnmatchcase(own, part := self._parts[at]) and _asks_for(part, own)
                }
            )
        return self._known[folder]

    def _skipping(self, positions: set[int]) -> set[int]:
        """`**` also matches no folder at all."""
        for at, part in enumerate(self._parts):
            if part == "**" and at in positions:
                positions.add(at + 1)
        return positions


def _asks_for(part: str, name: str) -> bool:
    return is_data(name) or not is_data(part)
