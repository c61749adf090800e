"""Rewrites SQL so that it reads an empty subquery in place of its target."""

from collections.abc import Iterator, Mapping

from dpone.runtime.clickhouse import sql
from dpone.runtime.sources.own_target.outline import CLAUSES, Edit
from dpone.runtime.sources.own_target.reads import Reads

UNKNOWN = "Nullable(Nothing)"
_NOT_ALIASES = (*CLAUSES, "ANY", "ALL", "ARRAY", "USING", "FINAL")


def emptying(reads: Reads, columns: Mapping[str, str]) -> list[Edit]:
    tokens = reads.tokens
    edits: list[Edit] = []
    for start, end in reads.places:
        listed = columns
        if subquery := reads.bounds.get((start, end)):
            # Over no rows of no type, an aggregate is NULL, and so is all that is made of it.
            listed = dict.fromkeys(sorted(reads.names_in(*subquery)), UNKNOWN)
            if "SETTINGS" not in reads.own(subquery):
                last = tokens[subquery[1]].start
                edits.append((last, last, " SETTINGS cast_keep_nullable = 1"))
        edits += _stand_in(reads, start, end, listed)
    for start, end in reads.conditions:
        first, last = tokens[start].start, tokens[end - 1].end
        lets_through = int(not _is_negated(reads, start))
        edits += [(first, first, "ifNull(("), (last, last, f"), {lets_through})")]
    return sorted(edits)


def _stand_in(reads: Reads, start: int, end: int, columns: Mapping[str, str]) -> Iterator[Edit]:
    tokens, words = reads.tokens, reads.words
    values = ", ".join(
        f"{'NULL' if of == UNKNOWN else f'defaultValueOfTypeName({sql.literal(of)})'}"
        f" AS {sql.name(name)}"
        for name, of in columns.items()
    )
    aliased = end < len(tokens) and tokens[end].name and words[end] not in _NOT_ALIASES
    alias = "" if aliased or words[start - 1] == "IN" else f" AS {tokens[end - 1].text}"
    empty = f"(SELECT * FROM (SELECT {values}) WHERE 0){alias}"
    yield tokens[start].start, tokens[end - 1].end, empty
    # A subquery takes neither FINAL nor PREWHERE.
    after = end + (1 + (words[end] == "AS") if aliased else 0)
    if words[after] == "FINAL":
        yield tokens[after].start, tokens[after].end, ""
        after += 1
    if words[after] == "PREWHERE":
        yield tokens[after].start, tokens[after].end, "WHERE"


def _is_negated(reads: Reads, at: int) -> bool:
    before = (reads.words[each - 2 : each] for each in reads.brackets_around(at))
    return sum(w[-1:] == ["NOT"] or w in (["NOT", "IN"], ["NOT", "EXISTS"]) for w in before) % 2 > 0
