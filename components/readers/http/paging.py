"""Walks a service's pages, and makes sure that the walk ends and misses nothing."""

import re
from dataclasses import dataclass, replace
from hashlib import blake2b
from os import SEEK_END
from typing import Any
from zlib import crc32

from ....framework import HeadraceError
from ...encodings.arrow_text import encode_json
from .bodies import Bodies, Document
from .client import Answer, Call
from .settings import Cursor, LinkHeader, Numbered, OnePage, Paging

_COMPARED = 1 << 18


@dataclass(frozen=True)
class Walk:
    bodies: Bodies
    next: str | None
    paging: Paging | None
    total: str | None
    total_header: str | None
    max_pages: int

    def take(self, first: Call) -> None:
        """Read every page, from the first call on."""
        spool, seen, stated, content = self.bodies.spool, set[bytes](), None, None
        call: Call | None = self._numbered(first, 0, 0)
        while call:
            mark = blake2b(encode_json([str(call.url), call.body]), digest_size=16).digest()
            if mark in seen:
                raise HeadraceError(
                    f"{call}: the pages go round in a circle after page {len(seen)}."
                )
            seen.add(mark)
            if len(seen) > self.max_pages:
                raise HeadraceError(
                    f"{call}: there are over {self.max_pages:,} pages. Raise max_pages."
                )
            answer, before = self.bodies.client.fetch(call), spool.rows
            try:
                with answer.body:
                    document = self.bodies.read(answer)
                    earlier, content = content, self._content(answer, document)
                if spool.rows > before and content == earlier:
                    raise HeadraceError("It repeats the page before. Check the paging's param.")
                stated = self._stated(answer, document, stated)
                if isinstance(self.paging, Numbered):
                    more = spool.rows > before and (stated is None or spool.rows < stated)
                    call = self._numbered(first, len(seen), spool.rows) if more else None
                else:
                    call = self._linked(first, len(seen), answer, document)
            except HeadraceError as error:
                raise HeadraceError(f"{answer.call}, page {len(seen)}: {error}") from None
        if stated is not None and spool.rows != stated:
            raise HeadraceError(
                f"{first} states a total of {stated:,} records, but gave {spool.rows:,}."
            )

    def _content(self, answer: Answer, document: Document) -> tuple[int, int]:
        """A checksum of the page's first records, and the size of all."""
        if self.bodies.format == "json" and (found := document.find(self.bodies.path or "")):
            return crc32(memoryview(found.raw)[:_COMPARED]), len(found.raw)
        answer.body.seek(0)
        return crc32(answer.body.read(_COMPARED)), answer.body.seek(0, SEEK_END)

    def _stated(self, answer: Answer, document: Document, so_far: int | None) -> int | None:
        if not (where := self.total or self.total_header):
            return None
        total = document.get(where) if self.total else answer.response.headers.get(where)
        if (text := str(total).rpartition("/")[2]).isdecimal():  # Content-Range has 0-24/3573.
            return int(text)
        if so_far is None and answer.response.status_code != 204:
            raise HeadraceError(f"There is no total at {where}.")
        return so_far

    def _numbered(self, first: Call, pages: int, rows: int) -> Call:
        if not isinstance(paging := self.paging, Numbered):
            return first
        step, usual = (pages, 1) if paging.type == "page" else (rows, 0)
        param, start = paging.param or paging.type, paging.start
        if start is None:
            given = str(first.url.params.get(param, Document(encode_json(first.body)).get(param)))
            start = int(given) if given.isdecimal() else usual
        return _with(first, param, start + step)

    def _linked(self, first: Call, pages: int, answer: Answer, document: Document) -> Call | None:
        path, paging = self.next, self.paging
        if isinstance(paging, OnePage):
            return None
        if isinstance(paging, Cursor):
            path, cursor = paging.path, document.get(paging.path)
            more = cursor not in (None, "", False)
            if paging.more:
                if more and pages == 1 and not document.find(paging.more):
                    raise HeadraceError(f"There is no field at {paging.more}. Correct `more`.")
                more = document.get(paging.more)
            if more and cursor in (None, ""):
                raise HeadraceError(f"More is to follow, but there is no cursor at {path}.")
            if more:
                return _with(first, paging.param, cursor)
        elif link := document.get(path) if path else _next_link(answer):
            if not isinstance(link, str):
                raise HeadraceError(
                    f"{path} is not a link. For a cursor or page number, set paging."
                )
            return replace(first, url=answer.call.url.join(link))
        # A wrong path must not pass for the last page.
        if isinstance(paging, LinkHeader) or (path and document.find(path)):
            return None
        sign = "The Link header" if _next_link(answer) else document.sign_of_more()
        if sign := sign or (pages == 1 and document.count_of_pages()):
            raise HeadraceError(
                f"{sign} suggests that more pages follow. Set next or paging to follow them, or "
                'paging = { type = "none" } to read only this one.'
            )
        return None


def _next_link(answer: Answer) -> str | None:
    """From the Link header, as in RFC 8288. httpx's parser misses many of its forms."""
    quoted, header = r'"(?:[^"\\]|\\.)*"', answer.response.headers.get("Link", "")
    for link, rest in re.findall(rf"<([^>]*)>((?:{quoted}|[^<])*)", header):
        for name, value in re.findall(rf";\s*([\w*-]+)\s*=\s*({quoted}|[^;,]*)", rest):
            if name.lower() == "rel" and "next" in value.strip("\"' ").lower().split():
                return link.strip()
    return None


def _with(call: Call, param: str, value: Any) -> Call:
    """The call with a paging parameter: in its JSON body if it has one, or else in the query."""
    if isinstance(call.body, dict) and param not in call.url.params:
        return replace(call, body=_placed(call.body, param, value))
    spelled = value if isinstance(value, str) else encode_json(value).decode()
    return replace(call, url=call.url.copy_set_param(param, spelled))


def _placed(body: dict[str, Any], path: str, value: Any) -> dict[str, Any]:
    key, _, rest = path.partition(".")
    return body | {key: _placed(body.get(key, {}), rest, value) if rest else value}
