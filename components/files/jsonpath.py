"""Finds values in a JSON document by their paths, without parsing the rest of it."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Raw

from ..encodings.arrow_text import encode_json
from .records import decoder

# Anything larger is data, rather than a remark about the data.
_MAX_DEPTH = 5
_MAX_FIELDS = 50
_MAX_SIZE = 1 << 16


class JsonNode:
    """A JSON value, kept as text until it is needed."""

    def __init__(self, raw: bytes | Raw = b"null") -> None:
        self.raw = raw
        self.is_list = memoryview(raw)[:1] == b"["
        self.is_object = memoryview(raw)[:1] == b"{"

    @property
    def value(self) -> Any:
        return decoder.decode(self.raw)

    @cached_property
    def items(self) -> list[Raw]:
        return msgspec.json.decode(self.raw, type=list[Raw]) if self.is_list else []

    @cached_property
    def children(self) -> dict[str, "JsonNode"]:
        fields = msgspec.json.decode(self.raw, type=dict[str, Raw]) if self.is_object else {}
        return {key: JsonNode(raw) for key, raw in fields.items()}

    @cached_property
    def _named(self) -> dict[str, "JsonNode"]:
        """The children of an object, or the links in a list by their `rel`."""
        if not self.is_list or len(self.raw) > _MAX_SIZE:
            return self.children
        links = (JsonNode(raw).children for raw in self.items)
        return {
            spelled(rel.value): target
            for link in links
            if (rel := link.get("rel") or link.get("relation"))
            and (target := link.get("href") or link.get("url"))
        }

    def find(self, path: str) -> "JsonNode | None":
        """Follow a path such as links.next, @odata.nextLink or data.-1.id."""
        if not path:
            return self
        if self.is_list:
            step, _, rest = path.partition(".")
            with suppress(ValueError, IndexError):
                return JsonNode(self.items[int(step)]).find(rest)
        named = self._named
        for key in sorted(named, key=len, reverse=True):
            if f"{path}.".startswith(f"{key}."):
                return named[key].find(path[len(key) + 1 :])
        return None

    def get(self, path: str) -> Any:
        return found.value if (found := self.find(path)) else None

    def around(
        self, records: str | None, keys: tuple[str, ...] = ()
    ) -> Iterator[tuple[tuple[str, ...], "JsonNode"]]:
        """Yield the keys and the node of each value outside the path of the records."""
        path = ".".join(keys)
        if path == records:
            return
        if not keys or (records or "").startswith(f"{path}."):
            inner = self.children | {str(n): JsonNode(raw) for n, raw in enumerate(self.items)}
        else:
            yield keys, self
            is_small = len(self.raw) < _MAX_SIZE and len(self._named) < _MAX_FIELDS
            inner = self._named if is_small and len(keys) < _MAX_DEPTH else {}
        for key, node in inner.items():
            yield from node.around(records, (*keys, key))

    def values(self, records: str | None = None) -> dict[str, Any]:
        """Return the plain values outside the records, by their paths."""
        nodes = self.around(records) if self.is_object else ()
        return {".".join(keys): n.value for keys, n in nodes if not (n.is_list or n.is_object)}


def spelled(value: Any) -> str:
    """Return a JSON value as text: a string without its quotes, and null as nothing."""
    return value or "" if value is None or isinstance(value, str) else encode_json(value).decode()
