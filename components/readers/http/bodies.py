"""Takes the records out of an answer, and tells an error page from an empty one."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from os import SEEK_END
from pathlib import PurePosixPath
from typing import Any

import msgspec
from msgspec import Raw

from ....framework import HeadraceError
from ...encodings.arrow_text import encode_json
from ...files import records
from ...files.formats import EXTENSIONS, csv, jsonl
from ...files.layout import Layout
from ...files.spool import Spool
from .client import Answer, Client

MAX_JSON = 1 << 30
_BATCH_BYTES = 1 << 19
"""So many records' objects stay in the processor's cache, which saves a third of the time."""
_BETWEEN = re.compile(rb"\}\s*(,)\s*\{")
_SMALL = 1 << 16
_NEXT = re.compile(
    r"_*(@?odata\.)?next_?(page)?_?(link|url|cursor|token|recordsurl)?"
    r"|has_?(more|next)_?(pages?)?|continuation_?token",
    re.I,
)
_PAGES = re.compile(r"total_?pages|page_?count|last_?page", re.I)
_ERROR_KEYS = {"error", "errors", "success", "ok", "status", "code", "statuscode", "status_code"}


class Document:
    """A JSON body that is parsed only as far as it is asked."""

    def __init__(self, text: bytes | Raw = b"null") -> None:
        self.raw = text
        self._children: dict[str, Document] | None = None

    @property
    def opening(self) -> bytes:
        return bytes(memoryview(self.raw)[:1])

    @property
    def value(self) -> Any:
        return records.decoder.decode(self.raw)

    @property
    def children(self) -> dict[str, "Document"]:
        if self._children is None:
            is_object = self.opening == b"{"
            fields = msgspec.json.decode(self.raw, type=dict[str, Raw]) if is_object else {}
            self._children = {key: Document(raw) for key, raw in fields.items()}
        return self._children

    def find(self, path: str) -> "Document | None":
        """Follow a path such as links.next, @odata.nextLink or data.-1.id."""
        if not path:
            return self
        step, _, rest = path.partition(".")
        if self.opening == b"[":
            with suppress(ValueError, IndexError):
                return Document(self.items()[int(step)]).find(rest)
        for key in sorted(self.children, key=len, reverse=True):
            if f"{path}.".startswith(f"{key}."):
                return self.children[key].find(path[len(key) + 1 :])
        return None

    def get(self, path: str) -> Any:
        return found.value if (found := self.find(path)) else None

    def items(self) -> list[Raw]:
        return msgspec.json.decode(self.raw, type=list[Raw])

    def walk(self, prefix: str = "") -> Iterator[tuple[str, str, "Document"]]:
        """The path, key and value of each field, down to three levels."""
        for key, child in self.children.items():
            yield prefix + key, key, child
            if prefix.count(".") < 2:
                yield from child.walk(f"{prefix}{key}.")

    def sign_of_more(self) -> str | None:
        """The path of a field that looks as if it points to a further page."""
        for path, key, child in self.walk():
            if key == "links" and re.search(rb'"rel"\s*:\s*"next"', bytes(child.raw)):
                return path
            if _NEXT.fullmatch(key) and child.value:
                return path
        return None

    def count_of_pages(self) -> str | None:
        """The path of a field that says that there are several pages."""
        counts = ((path, v.value) for path, key, v in self.walk() if _PAGES.fullmatch(key))
        return next((path for path, count in counts if type(count) is int and count > 1), None)

    def reports_error(self, has_records: bool) -> bool:
        small = {k.lower(): v for k, v in self.children.items() if len(v.raw) < _SMALL}
        said = {key: small[key].value for key in small.keys() & _ERROR_KEYS}
        status = said.get("status")
        return (
            bool(said.get("error") or said.get("errors"))
            or False in (said.get("success", True), said.get("ok", True))
            or (isinstance(status, str) and status.lower() in ("error", "fail", "failed"))
            or (not has_records and any(type(v) is int and 400 <= v < 600 for v in said.values()))
        )


@dataclass
class Bodies:
    """Reads one answer after another into a spool."""

    spool: Spool
    client: Client
    format: str | None
    path: str | None
    error: str | None
    layout: Layout
    _kind: str | None = None
    """The content type of the first page."""
    _flat: bool = True
    """So far, whatever looked like the gap between two records has been one."""

    def read(self, answer: Answer) -> Document:
        """Spool the answer's records, and give its JSON for the paging to look at."""
        if answer.response.status_code == 204:
            return Document()
        start = answer.body.read(_SMALL).removeprefix(BOM_UTF8).lstrip()
        size = answer.body.seek(0, SEEK_END)
        answer.body.seek(max(size - _SMALL, 0))
        end = answer.body.read()
        answer.body.seek(0)
        kind = answer.response.headers.get("Content-Type", "").partition(";")[0].lower()
        self.format = self.format or _format_of(kind, answer.call.url.path)
        self._kind = self._kind or kind
        if re.match(rb"<(!doctype|!--|html|\?xml)" if "html" not in kind else b"<", start, re.I):
            raise self._unexpected("a web page or XML", start)
        if self.format == "json":
            if size > MAX_JSON:
                raise HeadraceError("The page is over 1 GB. Ask for pages, or for JSON Lines.")
            return self._read_json(answer.body.read().removeprefix(BOM_UTF8).strip())
        if start and kind != self._kind:
            raise self._unexpected(f"{kind}, where the first page was {self._kind}", start)
        # A stream that breaks off says so in its last line.
        for text in start.rstrip(), end.rstrip().rpartition(b"\n")[2]:
            with suppress(msgspec.DecodeError):
                lone = Document(text)
                is_record = self.format == "jsonl" and not (
                    self._failed(lone) and self._is_odd(lone)
                )
                if lone.children and not is_record:
                    raise self._unexpected("an error", text)
        if self.format == "csv":
            layout = self.layout
            with suppress(ValueError):  # Such as utf8mb4, a name that Python does not know.
                encoding = layout.encoding or answer.response.charset_encoding
                layout = Layout.model_validate(dict(layout) | {"encoding": encoding})
            csv.read(answer.body, self.spool, layout)
        else:
            jsonl.read(answer.body, self.spool, self.layout)
        return Document()

    @cached_property
    def _records(self) -> records.Records:
        return records.Records(self.spool)

    def _failed(self, document: Document, has_records: bool = False) -> bool:
        if self.error is None:
            return document.reports_error(has_records)
        return bool(self.error and document.get(self.error))

    def _is_odd(self, line: Document) -> bool:
        """Whether a line has only the fields of an error, and so is no record about one."""
        usual = {*_ERROR_KEYS, "message", "detail", "error_description"}
        return self.error is not None or {key.lower() for key in line.children} <= usual

    def _read_json(self, text: bytes) -> Document:
        document = Document(text)
        try:
            found = document.find(self.path or "")
            if self._failed(document, bool(found and re.match(rb"\[\s*{", memoryview(found.raw)))):
                raise self._unexpected("an error", text)
            if found is None or (found.opening != b"[" and found.value is not None):
                lists = [path for path, _, value in document.walk() if value.opening == b"["]
                hint = f" (set records to {' or '.join(lists)})" if lists else ""
                at = f" at {self.path}" if self.path else ""
                raise self._unexpected(f"no list of records{at}{hint}", text)
            self._append(memoryview(found.raw if found.opening == b"[" else b"[]"))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise self._unexpected(f"no valid JSON ({error})", text) from None
        return document

    def _append(self, array: memoryview) -> None:
        """In batches. One that is cut anywhere but between two records is no valid JSON."""
        start = 1
        while self._flat and (gap := _BETWEEN.search(array, start + _BATCH_BYTES)):
            try:
                self._records.append(b"[%b]" % array[start : gap.start(1)])
                start = gap.end(1)
            except msgspec.DecodeError:
                self._flat = False
        for batch in _batches(b"[%b" % array[start:]):
            self._records.append(batch)

    def _unexpected(self, what: str, body: bytes) -> HeadraceError:
        said = self.client.excerpt(body[:_SMALL].decode(errors="replace"))
        return HeadraceError(f"The service answered with {what}: {said or 'an empty body'}")


def _batches(array: bytes) -> Iterator[bytes]:
    if len(array) <= 2 * _BATCH_BYTES:
        yield array
        return
    items = Document(array).items()
    step = max(1, len(items) * _BATCH_BYTES // len(array))
    for start in range(0, len(items), step):
        yield encode_json(items[start : start + step])


def _format_of(content_type: str, path: str) -> str:
    if re.search("ndjson|jsonl|json-lines", content_type):
        return "jsonl"
    if re.search("csv|tab-separated", content_type):
        return "csv"
    by_extension = EXTENSIONS.get(PurePosixPath(path).suffix.lower())
    return by_extension if by_extension in ("csv", "jsonl") else "json"
