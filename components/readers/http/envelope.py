"""Reads what a page's headers, and the fields around its records, say about the other pages."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import combinations
from operator import mul
from urllib.parse import parse_qsl, urljoin, urlsplit

import msgspec

from .jsonpath import JsonNode, spelled
from .pages import ResponsePage
from .vocabulary import UNRELATED, Word, meaning

_FLAGS = {"true": True, "yes": True, "y": True, "1": True}
_FLAGS |= {"false": False, "no": False, "n": False, "0": False}
_LINK = re.compile(r"https?://|/|\?")
_NO_TOKEN = re.compile(r"\W*|0|-1|null|none|false", re.I)
_NUMBER_OR_TIME = re.compile(r"[-+\d:./ TZ]+")


@dataclass(frozen=True)
class Hint:
    """A field or header of the envelope."""

    path: str
    text: str
    """The value, as it is spelled. That of a null is empty."""
    words: Word
    parent: tuple[str, ...] | None
    """The keys of the object that holds it. A header has none."""
    outer: Word = Word.NEUTRAL
    """What those keys mean."""

    @property
    def number(self) -> int:
        """The value if it is a count, and else -1."""
        return int(self.text) if self.text.isdecimal() and len(self.text) < 19 else -1

    @property
    def is_link(self) -> bool:
        return bool(_LINK.match(self.text))

    def means(self, wanted: Word, but: Word = Word.NEUTRAL) -> bool:
        """Whether the name has a word of `wanted`, and only words of paging beside it."""
        plural = Word.NEUTRAL if self.words & (Word.TOTAL | Word.MORE) else Word.PLURAL
        return bool(self.words & wanted) and not self.words & (UNRELATED | plural | but)


class Envelope:
    """The counts, flags and tokens of the page with this `number`, which starts from 1."""

    def __init__(self, page: ResponsePage, number: int, ignore: Collection[str]) -> None:
        self._page, self._number = page, number
        self._asked = page.response.request.parameters
        ignored = {path.casefold() for path in ignore}
        self._hints = [
            hint
            for hint in (*_in_body(page), *_in_headers(page))
            if hint.path.casefold() not in ignored
        ]
        # Other objects, such as `quota` or `author`, count things of their own.
        paged = {h.parent for h in self._hints if h.means(Word.PAGE | Word.AFTER)}
        self._near = [
            hint
            for hint in self._hints
            if hint.parent in paged or not hint.outer & (UNRELATED | Word.PLURAL)
        ]
        self.total = self._total()
        self.page_count = next(filter(_counts_pages, self._near), None)
        self.more = [hint for hint in self._hints if self._says_more(hint)]
        """The flags that promise more records."""
        self.is_last = not self.more and any(map(_says_last, self._near))

    def seems_whole(self, rows: int) -> bool:
        """Whether anything says that no more follows, after so many rows in all."""
        return not self.more and (
            self.is_last
            or any(h.means(Word.NEXT) and _NO_TOKEN.fullmatch(h.text) for h in self._near)
            or bool(self.total and self.total.number <= rows and self.total.words & Word.TOTAL)
            or bool(self.page_count and self.page_count.number <= self._number)
        )

    def pointers(self) -> list[Hint]:
        """Return the links and tokens that lead to a next page."""
        return [
            hint
            for hint in self._hints
            if not _NO_TOKEN.fullmatch(hint.text)
            and hint.text not in ("true", *self._asked.values())
            and not 0 <= hint.number <= self._number
            and (hint.means(Word.NEXT) or self._links_onward(hint))
        ]

    def cursors(self) -> list[Hint]:
        """Return the tokens that some services send on their last page too."""
        # A cursor with a partner only marks one of the page's two ends.
        paired = {
            hint.parent
            for hint in self._hints
            if hint.text and hint.words & Word.CURSOR and hint.words & (Word.BACK | Word.POSITION)
        }
        return [
            hint
            for hint in self._hints
            if hint.parent not in paired
            and hint.text not in ("true", *self._asked.values())
            and not _NO_TOKEN.fullmatch(hint.text)
            and self._is_cursor(hint)
        ]

    def limits_reached(self) -> list[Hint]:
        """Return the page sizes that the records fill, unless they are so few that it is chance."""
        sizes = (h for h in self._near if h.means(Word.SIZE, but=Word.TOTAL | Word.RECORDS))
        return [h for h in sizes if h.number == self._page.rows >= 10 and h.path != "size"]

    def _total(self) -> Hint | None:
        counts = [
            hint
            for hint in self._near
            if _counts_records(hint)
            and self._asked.get(hint.path) != hint.text
            and not self._is_amount(hint)
        ]
        totals = [hint for hint in counts if hint.words & Word.TOTAL]
        return max(totals or counts or self._unnamed_totals(), key=lambda h: h.number, default=None)

    def _unnamed_totals(self) -> Iterator[Hint]:
        """In any language: a larger number beside a position of 0 or 1 and the page's own size."""
        rows = self._page.rows
        for hint in self._hints:
            if hint.words == Word.UNKNOWN and hint.parent is not None and hint.number > rows > 1:
                beside = {
                    other.number
                    for other in self._beside(hint)
                    if not other.words & (Word.MESSAGE | Word.TECHNICAL | Word.MONEY | Word.ID)
                }
                is_size = _is_round(hint.number) and not _is_round(rows)
                if rows in beside and beside & {0, 1} and not is_size:
                    yield hint

    def _is_amount(self, hint: Hint) -> bool:
        """Whether a total is an invoice's, say, and no count."""
        if hint.words & (Word.COUNT | Word.RECORDS) or hint.parent is None:
            return False
        beside, paging = self._beside(hint), Word.PAGE | Word.PAGES | Word.AFTER | Word.SIZE
        is_paged = hint.outer & Word.PAGING or any(other.means(paging) for other in beside)
        if is_paged or self._number > 1 or hint.number <= self._page.rows:
            return False
        # An id or a currency may also stand beside a page, which is then most likely full.
        is_full = _is_round(self._page.rows)
        is_money = Word.MONEY in meaning(self._page.path) or any(
            Word.MONEY in other.words or (Word.ID in other.words and not is_full)
            for other in beside
            if not other.words & (Word.TOTAL | Word.NEXT | Word.TECHNICAL | Word.LAST)
            and not (is_full and re.fullmatch("[A-Z]{3}", other.text))
        )
        is_plain = hint.words == Word.TOTAL and (is_money or any(map(_says_last, beside)))
        return is_plain or hint.number in _sums(self._page.records)

    def _beside(self, hint: Hint) -> list[Hint]:
        return [other for other in self._hints if other.parent == hint.parent and other is not hint]

    def _says_more(self, hint: Hint) -> bool:
        flag = _FLAGS.get(hint.text.casefold())
        if hint.means(Word.REMAINING) and hint.number > 0:
            # Alone, it may be what is left of a rate limit or a budget.
            others = Word.SIZE | Word.TECHNICAL | Word.MONEY
            named = hint.words != Word.REMAINING or hint.outer & (Word.PAGING | Word.PAGE)
            alone = not any(other.words & others for other in self._beside(hint))
            return hint in self._near and bool(named or alone)
        if hint.means(Word.MORE | Word.TRUNCATED) or (hint.means(Word.NEXT) and hint.number < 0):
            return flag is True
        return hint.text == "false" and hint.means(Word.LAST | Word.DONE) and hint in self._near

    def _is_cursor(self, hint: Hint) -> bool:
        if hint.means(Word.CURSOR, but=Word.POSITION | Word.SIZE):
            return True
        if _NUMBER_OR_TIME.fullmatch(hint.text):
            is_onward = hint.number == self._page.rows or bool(self.more and hint.number > 1)
            return hint.means(Word.AFTER) and is_onward
        if hint.words not in Word.UNKNOWN or hint.parent is None or hint.is_link:
            return hint.means(Word.AFTER)
        # Whatever it is called: JSON in Base64, or a code among the fields of paging.
        is_code = re.fullmatch(r"\S*\d\S*", hint.text)
        return bool(re.fullmatch(r"eyJ[^.]+", hint.text) or (is_code and hint.outer & Word.PAGING))

    def _links_onward(self, hint: Hint) -> bool:
        """Whatever it is called: a link to the same address, with a later position."""
        if not hint.is_link or hint.words & (Word.BACK | Word.LAST | Word.TECHNICAL):
            return False
        here = self._page.response.request.url
        with suppress(ValueError):
            link = urlsplit(urljoin(str(here), hint.text))
            later = {str(self._number + 1), str(self._page.rows)} - {"0", "1"}
            return link.path == here.path and any(
                (value in later or meaning(name) & Word.CURSOR)
                and not meaning(name) & (Word.SIZE | Word.COUNT | Word.TECHNICAL)
                for name, value in parse_qsl(link.query)
                if self._asked.get(name) != value
            )
        return False


def _counts_records(hint: Hint) -> bool:
    other = Word.PAGE | Word.PAGES | Word.POSITION | Word.NEXT | Word.REMAINING | Word.MORE
    if not hint.words & Word.TOTAL:
        other |= Word.SIZE | Word.AFTER | Word.LAST
    return hint.number >= 0 and hint.means(Word.TOTAL | Word.COUNT | Word.RECORDS, other | Word.ID)


def _counts_pages(hint: Hint) -> bool:
    other = Word.RECORDS | Word.SIZE | Word.POSITION | Word.NEXT | Word.REMAINING
    counted = hint.words & (Word.PAGES | Word.TOTAL | Word.COUNT | Word.LAST)
    return hint.number >= 0 and bool(counted) and hint.means(Word.PAGE | Word.PAGES, but=other)


def _says_last(hint: Hint) -> bool:
    if hint.means(Word.MORE):
        return _FLAGS.get(hint.text.casefold()) is False
    return hint.means(Word.NEXT if hint.text == "false" else Word.LAST) and (
        hint.text in ("true", "false")
    )


def _is_round(count: int) -> bool:
    """Whether it is a usual size of a page."""
    return count % 10 == 0 or count == 25


def _sums(records: JsonNode) -> set[Decimal]:
    """Return the sum of each column of numbers, and of each product of two, as price by qty."""
    rows = [row for row in records.value or () if isinstance(row, dict)]
    names = [name for name in (rows[0] if rows else ()) if not meaning(name) & Word.ID]
    columns = []
    for name in names[:50]:
        with suppress(ArithmeticError):
            column = [Decimal(spelled(row.get(name) or 0)) for row in rows]
            if all(value.is_finite() and abs(value.adjusted()) < 30 for value in column):
                columns.append(column)
    products = (map(mul, *pair) for pair in combinations(columns, 2))
    return {sum(values, Decimal()) for values in (*columns, *products)}


def _in_body(page: ResponsePage) -> Iterator[Hint]:
    for keys, node in page.body.around(page.path):
        if not (node.is_list or node.is_object):
            yield _hint(keys, node, page.subject)


def _hint(keys: tuple[str, ...], node: JsonNode, subject: str) -> Hint:
    words, outer = meaning(keys[-1], subject), meaning(" ".join(keys[:-1]), subject)
    if any(meaning(key) & ~Word.LAST in (Word.NEXT, Word.NEXT | Word.PAGE) for key in keys[:-1]):
        words = Word.NEXT  # Whatever stands in `next` is part of the way there.
    elif not outer & UNRELATED and words in Word.AFTER | Word.BACK:
        words |= outer & (Word.CURSOR if words else Word.CURSOR | Word.TOTAL)  # As in total.value.
    return Hint(".".join(keys), spelled(node.value), words, keys[:-1], outer)


def _in_headers(page: ResponsePage) -> Iterator[Hint]:
    response = page.response
    if response.next_link:
        yield Hint("Link", response.next_link, Word.NEXT, None)
    for name, text in response.headers.items():
        if name == "content-range":
            total = text.rpartition("/")[2]
            yield Hint(name, total, Word.TOTAL, None)
            if response.status == 206 and page.rows and not total.isdecimal():
                yield Hint(name, "true", Word.TRUNCATED, None)
        elif text.startswith("{") and meaning(name) & Word.PAGING:
            with suppress(msgspec.DecodeError):
                for key, node in JsonNode(text.encode()).children.items():
                    yield _hint((name, key), node, page.subject)
        else:
            # A vendor's prefix, as in X-WP-Total, changes nothing.
            vendor, _, rest = name.removeprefix("x-").partition("-")
            known = meaning(rest) & (Word.TOTAL | Word.NEXT | Word.PAGES | Word.MORE)
            is_vendor = vendor == "ms" or meaning(vendor) in Word.UNKNOWN | Word.PLURAL
            plain = rest if is_vendor and (known or rest in ("cursor", "locator")) else name
            yield Hint(name, text, meaning(plain, page.subject), None)
