"""Cuts SQL into words, strings and signs as each dialect's server does, and parses no grammar."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import groupby
from typing import Literal, NamedTuple

from dpone.contracts.connectors import connector

Dialect = str  # A connector's type.

_COMMENT_EDGE = re.compile(r"/\*|\*/")
# ClickHouse keeps the backslash of any other escape, so that LIKE can have its \%.
_ESCAPES = {
    **dict(zip(b"abefnrtv0", b"\a\b\x1b\f\n\r\t\v\0", strict=True)),
    **{byte: byte for byte in (*b"\\'\"`/=", *range(32))},
}


class Token(NamedTuple):
    """`word` is a bare word in upper case or a sign, and is empty for anything else.

    `value` is the text without its quotes and escapes. A bracket has the `depth` of what
    surrounds it. An `unclosed` token is a quote or a comment that runs to the end of the SQL.
    """

    kind: Literal["word", "sign", "string", "quoted", "unclosed"]
    text: str
    word: str
    value: str
    start: int
    end: int
    depth: int

    @property
    def name(self) -> str | None:
        """The identifier that this token spells, if it is one."""
        return self.value if self.kind in ("word", "quoted") else None


def tokenize(sql: str, dialect: Dialect) -> list[Token]:
    """Every token but the comments. Any text can be cut: whether it is valid is for the caller."""
    tokens, depth = [], 0
    for kind, start, end in _scan(sql, dialect):
        text = sql[start:end]
        word = text.upper() if kind in ("word", "sign") else ""
        value = _unquoted(text, dialect) if kind in ("string", "quoted") else text
        depth -= word in (")", "]", "}")
        tokens.append(Token(kind, text, word, value, start, end, depth))  # type: ignore[arg-type]
        depth += word in ("(", "[", "{")
    return tokens


def comma_separated(tokens: Iterable[Token], depth: int = 0) -> list[list[Token]]:
    """The items of a list whose commas are at this depth, without any that are empty."""
    runs = groupby(tokens, lambda token: token.word == "," and token.depth == depth)
    return [list(run) for commas, run in runs if not commas]


def quoted(text: str, quote: str = "`") -> str:
    """A name as ClickHouse reads it or, with a single quote, a string."""
    return quote + text.replace("\\", "\\\\").replace(quote, f"\\{quote}") + quote


@cache
def _pattern(dialect: Dialect) -> re.Pattern[str]:
    rules = connector(dialect).syntax
    return re.compile(
        rf"(?:{rules.skipped})*+"
        rf"(?:(?P<comment>{rules.comment})|(?P<string>{rules.string})|(?P<quoted>{rules.quoted})"
        rf"|(?P<unclosed>(?:{rules.unclosed}).*)|(?P<word>{rules.word})|(?P<sign>.))",
        re.DOTALL,
    )


def _scan(sql: str, dialect: Dialect) -> Iterator[tuple[str, int, int]]:
    pattern, position = _pattern(dialect), 0
    while match := pattern.match(sql, position):
        kind = str(match.lastgroup)
        start, position = match.span(kind)
        if kind != "comment":
            yield kind, start, position
        elif end := _comment_end(sql, start, dialect):
            position = end
        else:
            yield "unclosed", start, (position := len(sql))


def _comment_end(sql: str, start: int, dialect: Dialect) -> int | None:
    if not connector(dialect).syntax.nested_comments:
        return end + 2 if (end := sql.find("*/", start + 2)) >= 0 else None
    depth = 0
    for edge in _COMMENT_EDGE.finditer(sql, start):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.end()
    return None


def _unquoted(text: str, dialect: Dialect) -> str:
    if text[0] in "$‘“":
        edge = text.index("$", 1) + 1 if text[0] == "$" else 1
        return text[edge:-edge]
    inner, quote = text[1 + text[0].isalpha() : -1], text[-1]
    if "\\" not in inner or not (connector(dialect).syntax.backslash_escapes or text[0] in "eE"):
        return inner.replace(quote * 2, quote)
    escape = rb"(?s)\\x([0-9a-fA-F]{2})|\\(.)|" + quote.encode() * 2
    return re.sub(escape, _unescaped, inner.encode(errors="replace")).decode(errors="replace")


def _unescaped(match: re.Match[bytes]) -> bytes:
    if match[1]:
        return bytes([int(match[1], 16)])
    if not match[2]:
        return match[0][:1]
    if match[2][0] in _ESCAPES:
        return bytes([_ESCAPES[match[2][0]]])
    return b"" if match[2] == b"N" else match[0]
