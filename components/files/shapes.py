"""Makes a list of objects of the other forms in which JSON holds records."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from ..encodings.arrow_text import encode_json
from .jsonpath import JsonNode

_BATCH_BYTES = 1 << 19
_NAMING_KEYS = "name", "id", "label", "title"


class NoRecords(Exception):
    """Says what a body has instead."""


def field_names(body: JsonNode, found: JsonNode | None, path: str) -> Sequence[str]:
    """If the records are lists of values, return the names that a list beside them gives."""
    if not found or not _has_lists(found):
        return ()
    width = len(JsonNode(found.items[0]).items)
    options = {
        keys[-1].lower(): names
        for keys, node in body.around(path)
        if len(node.items) == width > 0 and len(set(names := _names(node.value))) == width
    }
    usual = [n for key, n in options.items() if key.startswith(("col", "field", "head", "name"))]
    candidates = list(options.values()) if len(options) == 1 else usual
    return candidates[0] if len(candidates) == 1 else ()


def as_list(
    found: JsonNode | None, path: str, shape: str | None, fields: Sequence[str]
) -> JsonNode:
    if found and found.is_list:
        return (
            _encoded([_named(row, fields) for row in found.value]) if _has_lists(found) else found
        )
    if found and not found.children and found.value is None:
        return JsonNode(b"[]")
    if found and found.is_object and shape == "record" and found.children:
        return _encoded([found.value])
    if found and found.is_object and shape == "map":
        return _encoded([_identified(key, value) for key, value in found.value.items()])
    raise NoRecords(f"no list of records{f' at {path}' if path else ''}")


def advice(body: JsonNode, found: JsonNode | None) -> str:
    """Return the settings for each way to read a body whose records were not found."""
    if found and found.is_list:
        return ""
    lists = [".".join(keys) for keys, node in body.around(None) if node.is_list]
    ways = [f"records to {' or '.join(lists[:5])}"] if lists else []
    if found and found.children:
        ways.append('shape = "record" if it is one record')
        if all(node.is_object for node in found.children.values()):
            ways.append('shape = "map" if its keys are ids')
    return f" (set {', or '.join(ways)})" if ways else ""


def batches(records: JsonNode) -> Iterator[bytes | msgspec.Raw]:
    """Cut a very long list into parts, as its objects take many times the memory of its text."""
    if len(records.raw) <= 16 * _BATCH_BYTES:
        yield records.raw
        return
    items = JsonNode(records.raw).items  # Of a copy, so that the page does not keep them.
    step = max(1, len(items) * _BATCH_BYTES // len(records.raw))
    for start in range(0, len(items), step):
        yield encode_json(items[start : start + step])


def _has_lists(found: JsonNode) -> bool:
    return found.is_list and bytes(memoryview(found.raw)[1:200]).lstrip().startswith(b"[")


def _names(columns: list[Any]) -> list[str]:
    """Take ["id"], or [{"name": "id"}]."""
    for key in _NAMING_KEYS:
        names = [one.get(key) if isinstance(one, dict) else one for one in columns]
        if all(isinstance(name, str) for name in names):
            return [str(name) for name in names]
    return []


def _named(row: Any, fields: Sequence[str]) -> dict[str, Any]:
    if not isinstance(row, list) or len(row) != len(fields):
        raise NoRecords(
            f"a record that is no list of the {len(fields)} fields {', '.join(fields)}"
            if fields
            else 'lists of values without names (set fields = ["id", ...])'
        )
    return dict(zip(fields, row, strict=True))


def _identified(key: str, value: Any) -> dict[str, Any]:
    record = value if isinstance(value, dict) else {"value": value}
    if "id" not in record:
        return {"id": key} | record
    return record if str(record["id"]) == key else record | {"_key": key}


def _encoded(records: list[Any]) -> JsonNode:
    return JsonNode(encode_json(records))
