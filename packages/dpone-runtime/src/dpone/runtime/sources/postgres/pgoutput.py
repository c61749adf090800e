"""Takes the changed keys out of the messages of `pgoutput`, in version 1 of its protocol."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from struct import unpack_from

from dpone.runtime.sources.key_store import Logged

_BEGIN, _RELATION, _TRUNCATE, _DELETE, _NEW, _TEXT, _FULL = b"BRTDNtf"
_ROW_CHANGES = b"IUD"

Places = dict[int, str]
"""The key's columns, as JSON strings, by their places in a row."""


def changed_keys(
    messages: Iterable[bytes], next_xid: int, primary_keys: Mapping[int, Collection[str]]
) -> Iterator[Logged]:
    """Each has its transaction as its version. All of those began before `next_xid`."""
    tables: dict[bytes, tuple[str, Places]] = {}
    version = 0
    for message in messages:
        if (kind := message[0]) in _ROW_CHANGES:
            name, key_places = tables[message[1:5]]
            for key in (keys := _keys(message, key_places)):
                yield Logged(name, version, key)
            if not keys:
                yield Logged(name, version, note="the log has changes without their keys")
        elif kind == _BEGIN:
            version = next_xid - (next_xid - unpack_from(">I", message, 17)[0]) % 2**32
        elif kind == _RELATION:
            [table] = unpack_from(">I", message, 1)
            tables[message[1:5]] = str(table), _key_places(message, primary_keys.get(table, ()))
        elif kind == _TRUNCATE:
            [count] = unpack_from(">I", message, 1)
            for table in unpack_from(f">{count}I", message, 6):
                yield Logged(str(table), version, note="the table was truncated")


def _key_places(message: bytes, primary_key: Collection[str]) -> Places:
    at = message.index(0, message.index(0, 5) + 1) + 1  # Past the schema's and table's names.
    identity, count = unpack_from(">BH", message, at)
    at, places = at + 3, {}
    for place in range(count):
        end = message.index(0, at + 1)
        name = message[at + 1 : end].decode()
        # Under REPLICA IDENTITY FULL, every column is flagged.
        if name in primary_key if identity == _FULL else message[at] & 1:
            places[place] = json.dumps(name)
        at = end + 9
    return places


def _keys(message: bytes, places: Places) -> list[str]:
    """An update has the old row first if its key has changed, and then the new one."""
    keys, at, last = [], 5, max(places, default=0)
    while at < len(message) and places:
        is_last = message[at] == _NEW or message[0] == _DELETE
        count = last + 1 if is_last else int.from_bytes(message[at + 1 : at + 3])
        at, key = at + 3, []
        for place in range(count):
            at += 1
            if message[at - 1] == _TEXT:
                start = at + 4
                at = start + int.from_bytes(message[at:start])
                if place in places:
                    key.append(f"{places[place]}: {json.dumps(message[start:at].decode())}")
        # A long value that an update left alone is not sent again. The old row then has it.
        if len(key) == len(places):
            keys.append("{" + ", ".join(key) + "}")
        elif key and not keys:
            return []
        if is_last:
            break
    return keys
