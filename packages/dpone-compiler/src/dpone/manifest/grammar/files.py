"""The keys that say how a source's files are read."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator

from dpone.contracts.files import Format
from dpone.manifest.grammar.values import (
    Block,
    Count,
    Name,
    Names,
    Text,
    Texts,
    checked,
    key,
    matching,
)
from dpone.manifest.reading.problems import Invalid


def _encoding(name: str) -> None:
    try:
        b"a".decode(name, "ignore")
    except (LookupError, ValueError):
        fix = "Use a name such as utf-8, utf-16, cp1251 or latin-1."
        raise Invalid("This is not a text encoding.", fix) from None


def _date_format(pattern: str) -> None:
    if not all(re.search(part, pattern) for part in ("%d", "%[mbB]", "%[Yy]")):
        raise Invalid(
            "This is not a strftime pattern with a day, a month and a year.",
            'Write it like "%d.%m.%Y".',
        )


Delimiter = Annotated[
    Text,
    BeforeValidator(lambda value: "\t" if value in ("\\t", "tab") else value),
    matching(
        r"[\t !#-~\x01-\x08\x1c-\x1f]", "A delimiter is one ASCII character.", 'Write ";" or "\\t".'
    ),
]
Quote = Annotated[
    Text,
    BeforeValidator(lambda value: "" if value in ("none", False) else value),
    matching(
        r"[!-/:-@\[-`{-~]?", "A quote is one punctuation mark, or none.", 'Write "\'" or none.'
    ),
]
Escape = Annotated[
    Text, matching(r"[!-/:-@\[-`{-~]", "An escape is one punctuation mark.", "Write '\\'.")
]


class FileKeys(Block):
    format: Format | None = key("The files' format; by default taken from their names.", None)
    delimiter: Delimiter | None = key(
        "The character between fields. By default, a `sep=` line's, or the one of comma, semicolon,"
        " tab and bar that fits.",
        None,
    )
    quote: Quote | None = key('The character around a cell, by default ", or none.', None)
    escape: Escape | None = key("The character before a quote or delimiter that is data.", None)
    encoding: Annotated[Name, checked(_encoding)] | None = key(
        "The files' text encoding, such as cp1252; by default UTF-8.", None
    )
    skip_rows: Count | None = key(
        "The number of lines above the header or the first row. Even 0 turns off the checks for a"
        " misplaced header.",
        None,
    )
    names: Names | None = key(
        "The columns of files that have no header. With skip_rows: 1, they replace one.",
        None,
        min_length=1,
    )
    sheet: Name | None = key("The sheet to read, if a workbook has several.", None)
    member: Name | None = key("The name or pattern of the files to read in a zip archive.", None)
    decimal: Literal[".", ","] | None = key(
        "The decimal separator. With it, thousands may be separated, and (1.50) is negative.", None
    )
    date_format: Annotated[Name, checked(_date_format)] | None = key(
        "How dates are written, with %d %m %b %B %Y %y %H %I %p %M %S %f %z. Months are in English,"
        " and %y covers 1969 to 2068.",
        None,
    )
    null_values: Texts | None = key("The texts that stand for NULL, quoted or not.", None)
    keep_totals: bool | None = key("Load rows of totals, which otherwise stop the run.", None)
    file_column: Name | None = key("A column to add, with the path of each row's file.", None)
    on_rewrite: Literal["fail", "replace", "keep"] | None = key(
        "Under an append, for the rows of a file that looks rewritten into others, or overwritten"
        " by a new delivery. If unset, the run fails.",
        None,
    )
    on_late_file: Literal["fail", "merge"] | None = key(
        "Under a merge with no cursor, for a file that could undo one with a later date or number"
        " in its path. If unset, the run fails.",
        None,
    )
    allow_gaps: bool | None = key(
        "Let some of an interval's days, hours or minutes have no file, as weekly files do.", None
    )
