"""Makes a view's own sums fail where ClickHouse would wrap them round without a word."""

import re

from dpone.runtime.clickhouse import sql
from dpone.runtime.views.query import Query, split

_ADDS = re.compile("(sum|avg)(?:If|OrNull|OrDefault|State|SimpleState)*", re.IGNORECASE)
_STATE = re.compile("(Simple)?State")


def with_checked_sums(query: Query) -> Query:
    """The same values of the same types. A column without an alias gets another name."""
    tokens, changes, done = query.tokens, [], 0
    names = {token.name for token in tokens}
    for at, call in enumerate(tokens[:-1]):
        if at < done or not (_ADDS.fullmatch(call.text) and tokens[at + 1].word == "("):
            continue
        done = next(n for n in range(at + 2, len(tokens)) if tokens[n].depth == call.depth)
        text = query.text[call.start : tokens[done].end]
        if text in names or any(token.word == "OVER" for token in tokens[done + 1 : done + 2]):
            continue
        arguments = [query.text[a[0].start : a[-1].end] for a in split(tokens[at + 2 : done])]
        wraps = _wraps(_STATE.sub("", call.text), *arguments)
        why = f"{text} does not fit its type, so cast its argument to an Int256 or a Decimal256"
        checked = f"arrayElement([{text}], 1 + throwIf({wraps}, {sql.literal(why)}))"
        changes.append((call.start, tokens[done].end, checked))
    return Query(sql.replaced(query.text, changes))


def _wraps(function: str, value: str, *conditions: str) -> str:
    """A sum that has wrapped is further from the sum in floats than from 0, or than it rounds."""
    exact, rough, size = (
        f"toFloat64({function}({', '.join([each, *conditions])}))"
        for each in (value, f"toFloat64({value})", f"abs(toFloat64({value}))")
    )
    return f"ifNull(abs({exact} - {rough}) >= greatest(abs({exact}), {size} / 1e9, 1), 0)"
