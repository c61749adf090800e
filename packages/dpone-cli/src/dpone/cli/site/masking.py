"""Masks addresses and possible secrets in the text that authors wrote."""

import re
from collections.abc import Sequence

from dpone.contracts.lexer import Dialect, Token, tokenize
from dpone.manifest.reading.problems import holds_secret
from dpone.manifest.sql.secrets import CONNECTS

# How a secret's name ends: `db_password`, `secret_for_s3`, but not `total_tokens` or `token_type`.
_NAME = (
    r"(?:(?:password|passwd|pwd|secret)_\w{1,30}\b(?<!_at)(?<!_count)(?<!_date)(?<!_type)"
    r"|password|passwd|passphrase|pwd|secret|token|credentials?|signature|authorization"
    r"|(?:access|account|api|auth|encryption|private|secret)[ _-]?key)"
    r"(?:[_-]?(?:\d+|hash|hex|id|key|value|old|new|prod))?"
)
_NAMES_ONE = re.compile(rf"{_NAME}$", re.I)
_QUOTED = (
    r"""'''.*?'''|\"\"\".*?\"\"\"|'(?:[^'\\]|\\.|'')*'|"(?:[^"\\]|\\.|"")*"|`[^`]*`"""
    r"|\u2018[^\u2019]*\u2019|“[^”]*”|\$\$.*?\$\$"
)
# Nothing tells where a value without quotes ends, so the rest of its line goes with it.
_IN_TEXT = re.compile(
    r"(?<=://)\S{1,500}(?=@)"
    rf"""|({_NAME}["'`]?\s*(?:=>|:=|==|[=:])\s*)(?:{_QUOTED}|(?:(?!\s*\*/)[^\n])+)"""
    rf"|((?:{_NAME}(?:\s+is)?|IDENTIFIED(?:\s+WITH\s+\w+)?\s+BY)\s+)(?:{_QUOTED})",
    re.I | re.DOTALL,
)
_JOINS = {"=", "!", "<", ">", ":", "IS", "NOT", "LIKE", "ILIKE", "VALUE", "BY"}


def masked(text: str) -> str:
    return _IN_TEXT.sub(r"\1\2***", text)


def masked_sql(sql: str, dialect: Dialect) -> str:
    """Without the strings that may be credentials. Comments are masked as any text is."""
    tokens, pieces, end = tokenize(sql, dialect), [], 0
    inside: int | None = None
    for index, token in enumerate(tokens):
        before = tokens[max(index - 4, 0) : index]
        if inside is not None and token.depth <= inside:
            inside = None
        elif inside is None and token.word == "(" and before and _takes_secrets(before):
            inside = token.depth
        text = token.text
        if token.kind == "string":
            named = _is_named(before, tokens[index + 1 : index + 3])
            if inside is not None or named or holds_secret(text) or masked(text) != text:
                text = "'***'"
        pieces += [masked(sql[end : token.start]), text]
        end = token.end
    return "".join([*pieces, masked(sql[end:])])


def _takes_secrets(before: Sequence[Token]) -> bool:
    """Whether a bracket after these opens `s3(…)`, `password = md5(…)` or `token IN (…)`."""
    *earlier, last = before
    given = last.word == "IN" or (last.name and earlier and earlier[-1].word in _JOINS)
    return bool(CONNECTS.fullmatch(last.word) or (given and _follows_name(earlier)))


def _is_named(before: Sequence[Token], after: Sequence[Token]) -> bool:
    """Whether the string between these is given to a secret's name, or compared with one."""
    match after:
        case [Token(word="AS" | "="), Token(name=str(name))] if _NAMES_ONE.search(name):
            return True
    match before:
        case [*_, Token(word="(" | "," | "{"), Token(kind="string") as key, Token(word=",")]:
            return bool(_NAMES_ONE.search(key.value))  # As in map('password', '…').
    return _follows_name(before)


def _follows_name(before: Sequence[Token]) -> bool:
    last = next((token for token in reversed(before) if token.word not in _JOINS), None)
    identified = any(token.word == "IDENTIFIED" for token in before)
    return identified or bool(last and _NAMES_ONE.search(last.value))
