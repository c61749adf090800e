"""A target's design, refusing what ClickHouse would, and what the strategy would go wrong on."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from dpone.contracts.design import AGGREGATING, ENGINES, Design, engine_fault, listed
from dpone.contracts.errors import Exit
from dpone.contracts.lexer import Token
from dpone.manifest.grammar.process import Process
from dpone.manifest.reading.problems import Invalid, choose
from dpone.manifest.sql.statements import expression
from dpone.manifest.sql.tokens import balanced_tokens, words
from dpone.manifest.steps.scope import Keys, Scope

_OPTIONS = ("sink", "options")
_CODE = "DPONE_DESIGN_INVALID"
_CODECS = words(
    "NONE LZ4 LZ4HC ZSTD Default Delta DoubleDelta Gorilla FPC ALP GCD T64 AES_128_GCM_SIV"
    " AES_256_GCM_SIV"
)
_INDEX_TYPES = words(
    "minmax set bloom_filter ngrambf_v1 tokenbf_v1 sparse_grams text vector_similarity"
)
_MOST_ARGUMENTS = {"ReplacingMergeTree": 1, "SummingMergeTree": 1}


def design_of(scope: Scope, process: Process) -> Design:
    options = process.sink.options
    engine, ttl, codecs, indexes = None, None, {}, {}
    if options.engine:
        with scope.at(*_OPTIONS, "engine"):
            engine = _engine(options.engine, process)
    if options.ttl:
        with scope.at(*_OPTIONS, "ttl"):
            ttl = _ttl(options.ttl, process)
    for column in sorted(options.codecs):
        with scope.at(*_OPTIONS, "codecs", column):
            codecs[column] = _codec(options.codecs[column])
    for name in sorted(options.indexes):
        with scope.at(*_OPTIONS, "indexes", name):
            indexes[name] = _index(options.indexes[name])
    settings: dict[str, int | str] = {}
    for name, value in sorted(options.settings.items()):
        if not re.fullmatch(r"[a-z]\w*", name):
            message, fix = "This is not a setting's name.", "Use one such as index_granularity."
            scope.refuse((*_OPTIONS, "settings", name), message, fix, _CODE)
        elif meant := _misspelt_setting(name):
            # A newer server may have a setting that is not in the list, so this only warns.
            scope.inputs.problems.add(
                "DPONE_SETTING_UNKNOWN",
                scope.mark((*_OPTIONS, "settings", name)),
                "dpone knows no MergeTree setting of this name.",
                f"Did you mean '{meant}'? If your server has this one, keep it.",
                Exit.OK,
            )
        whole = isinstance(value, int) or re.fullmatch(r"-?\d{1,19}", str(value))
        settings[name] = int(value) if whole else str(value)
    comment = (process.description or "").strip() or None
    return Design(
        engine=engine, ttl=ttl, codecs=codecs, indexes=indexes, settings=settings, comment=comment
    )


def columns_in_design(process: Process) -> Iterator[tuple[Keys, str]]:
    """The names that are certain to be columns, each with the place where it is written."""
    options = process.sink.options
    for name in options.codecs:
        yield (*_OPTIONS, "codecs", name), name
    texts = {("indexes", name): text for name, text in options.indexes.items()}
    for keys, text in [(("ttl",), options.ttl), *texts.items()]:
        for first, *rest in listed(text or "")[:1]:
            if first.name and (not rest or rest[0].word in ("+", "-", "TYPE")):
                yield (*_OPTIONS, *keys), first.name
    for item in listed(options.engine or "")[:1]:
        yield from (((*_OPTIONS, "engine"), t.name) for t in item if t.name and t.depth)


def _misspelt_setting(name: str) -> str | None:
    known = Path(__file__).with_name("table_settings.txt").read_text().split()
    return None if name in known else next(iter(get_close_matches(name, known, 1, 0.85)), None)


def _engine(text: str, process: Process) -> str:
    text = expression(text, "clickhouse")
    first, *rest = balanced_tokens(text, "clickhouse")
    family = first.text
    if (plain := re.sub("^(Replicated|Shared)", "", family)) != family:
        fix = f"Write {plain}, without a path or a replica's name."
        raise Invalid("dpone replicates a table wherever the connection needs that.", fix, _CODE)
    if family not in ENGINES:
        raise Invalid(f"dpone cannot load a {family} table.", choose(family, ENGINES), _CODE)
    if [token.word for token in rest if not token.depth] not in ([], ["(", ")"]):
        fix = "Put the other clauses under order_by, partition_by, ttl and settings."
        raise Invalid("This is more than an engine.", fix, _CODE)
    arguments = listed(text[rest[0].end : -1]) if rest else []
    if len(arguments) > (most := _MOST_ARGUMENTS.get(family, 0)):
        raise Invalid(f"{family} takes at most {most} in brackets.", "Remove the rest.", _CODE)
    strategy, order_by = process.sink.strategy, process.sink.options.order_by
    sort_key = [part.strip("`") for part in (strategy.unique_key if order_by is None else order_by)]
    if fault := engine_fault(family, strategy.mode, strategy.unique_key, sort_key):
        raise Invalid(f"{family} {fault[0]}.", fault[1], _CODE)
    cursor = process.source.options.incremental_column
    by_interval = strategy.mode == "partition_replace" and cursor
    if family in AGGREGATING and by_interval and cursor not in sort_key:
        message = f"{family} would add up rows of different intervals, which a run must tell apart."
        raise Invalid(message, f"Add {cursor} to order_by.", _CODE)
    return text if arguments else family


def _ttl(text: str, process: Process) -> str:
    text = _items(text)
    outer = [token for token in balanced_tokens(text, "clickhouse") if not token.depth]
    if outer[0].text == "TTL" or re.fullmatch(r"(?i)(INTERVAL )?\d+ ?\w*", text):
        fix = "Write the time at which a row expires, such as ordered_on + INTERVAL 2 YEAR."
        raise Invalid("This is not a TTL rule.", fix, _CODE)
    _require_none(outer, "SETTINGS", "SELECT", "ORDER", "PARTITION")
    if any(token.word == "GROUP" for token in outer):
        mode, cursor = process.sink.strategy.mode, process.source.options.incremental_column
        if mode not in ("full_refresh", "partition_replace") or cursor:
            raise Invalid(
                "GROUP BY folds old rows, so a run could not tell which of them it has loaded.",
                "Use full_refresh, or partition_replace with no incremental_column.",
                _CODE,
            )
    return text


def _codec(text: str) -> str:
    text = _items(re.sub(r"(?is)^\s*CODEC\s*\((.*)\)\s*$", r"\1", text))
    for first, *rest in listed(text):
        if first.text not in _CODECS:
            raise Invalid(f"'{first.text}' is not a codec.", choose(first.text, _CODECS), _CODE)
        if [token.word for token in rest if not token.depth] not in ([], ["(", ")"]):
            fix = "Separate codecs with commas, as in Delta, ZSTD(3)."
            raise Invalid("This is not a list of codecs.", fix, _CODE)
    return text


def _index(text: str) -> str:
    text = expression(text, "clickhouse")
    outer = [token for token in balanced_tokens(text, "clickhouse") if not token.depth]
    # A column may be called `type`, so the last one counts.
    at = max((n for n, token in enumerate(outer[:-1]) if token.word == "TYPE"), default=0)
    tail = " ".join(token.word for token in outer[at + 2 :])
    if not at or not re.fullmatch(r"(\( \) ?)?(GRANULARITY \d+)?", tail):
        fix = "Write it like status TYPE set(10), with GRANULARITY 4 after it if you wish."
        raise Invalid("This is not an expression with an index's TYPE.", fix, _CODE)
    if (kind := outer[at + 1].text) not in _INDEX_TYPES:
        raise Invalid(f"'{kind}' is not a type of index.", choose(kind, _INDEX_TYPES), _CODE)
    return text


def _items(text: str) -> str:
    """A list with commas, each of whose items is checked as an expression is."""
    items = [text[item[0].start : item[-1].end] for item in listed(text)] or [text]
    return ", ".join(expression(item, "clickhouse") for item in items)


def _require_none(tokens: list[Token], *clauses: str) -> None:
    for token in tokens:
        if token.text in clauses:
            fix = "Remove it. order_by, partition_by and settings have keys of their own."
            raise Invalid(f"{token.text} has no place here.", fix, _CODE)
