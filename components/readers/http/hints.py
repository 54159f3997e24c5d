"""The headers of a page, and the fields around its records, each with what its name means."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from .jsonpath import JsonNode, spelled
from .pages import ResponsePage
from .vocabulary import UNRELATED, Word, meaning


@dataclass(frozen=True)
class Hint:
    path: str
    text: str
    """The value, as it is spelled. That of a null is empty."""
    words: Word
    parent: tuple[str, ...] | None = None
    """The keys of the object that holds it. A header has none."""
    outer: Word = Word.NEUTRAL
    """What those keys mean."""

    def means(self, wanted: Word, but: Word = Word.NEUTRAL) -> bool:
        """Whether the name has a word of `wanted`, and only words of paging beside it."""
        plural = Word.NEUTRAL if self.words & (Word.TOTAL | Word.MORE) else Word.PLURAL
        return bool(self.words & wanted) and not self.words & (UNRELATED | plural | but)

    @property
    def number(self) -> int:
        """The value if it is a count, and else -1."""
        return int(self.text) if self.text.isdecimal() and len(self.text) < 19 else -1

    @property
    def is_link(self) -> bool:
        return self.text.startswith(("http://", "https://", "/", "?"))

    @property
    def is_empty(self) -> bool:
        return bool(re.fullmatch(r"\W*|0|-1|null|none|false|no?", self.text, re.I))

    @property
    def is_true(self) -> bool:
        return self.text.lower() in ("true", "yes", "y", "1")

    @property
    def is_nested(self) -> bool:
        """Whether it is in an object such as `quota` or `author`, with counts of its own."""
        return bool(self.outer & (UNRELATED | Word.PLURAL))

    @property
    def counts_records(self) -> bool:
        other = Word.PAGE | Word.PAGES | Word.POSITION | Word.NEXT | Word.REMAINING | Word.MORE
        if Word.TOTAL not in self.words:
            other |= Word.SIZE | Word.AFTER | Word.LAST
        wanted = Word.TOTAL | Word.COUNT | Word.RECORDS
        return self.number >= 0 and self.means(wanted, but=other | Word.ID)

    @property
    def counts_pages(self) -> bool:
        other = Word.RECORDS | Word.SIZE | Word.POSITION | Word.NEXT | Word.REMAINING
        is_count = self.number >= 0 and self.means(Word.PAGES | Word.TOTAL | Word.COUNT | Word.LAST)
        return is_count and self.means(Word.PAGE | Word.PAGES, but=other)

    @property
    def says_last(self) -> bool:
        if self.means(Word.MORE, but=Word.PLURAL):
            return self.is_empty and bool(self.text)
        if self.means(Word.NEXT):
            return self.text == "false"
        return self.text == "true" and self.means(Word.LAST)


def hints_of(page: ResponsePage) -> Iterator[Hint]:
    for keys, node in page.body.around(page.path):
        if not (node.is_list or node.is_object):
            yield _of_field(keys, node, page.subject)
    if link := page.response.next_link:
        yield Hint("Link", link, Word.NEXT)
    for name, text in page.response.headers.items():
        yield from _of_header(name, text, page)


def _of_field(keys: tuple[str, ...], node: JsonNode, subject: str) -> Hint:
    words, outer = meaning(keys[-1], subject), meaning(" ".join(keys[:-1]), subject)
    if any(meaning(key) & ~(Word.LAST | Word.PAGE) == Word.NEXT for key in keys[:-1]):
        words = Word.NEXT  # Whatever stands in `next` is part of the way there.
    elif not outer & UNRELATED and words in Word.AFTER | Word.BACK:
        words |= outer & (Word.CURSOR if words else Word.CURSOR | Word.TOTAL)  # As in total.value.
    return Hint(".".join(keys), spelled(node.value), words, keys[:-1], outer)


def _of_header(name: str, text: str, page: ResponsePage) -> Iterator[Hint]:
    if name == "content-range":
        total = text.rpartition("/")[2]
        yield Hint(name, total, Word.TOTAL)
        if page.response.status == 206 and page.rows and not total.isdecimal():
            yield Hint(name, "true", Word.TRUNCATED)
    elif text.startswith("{") and Word.PAGING in meaning(name):
        with suppress(msgspec.DecodeError):
            for key, node in JsonNode(text.encode()).children.items():
                yield _of_field((name, key), node, page.subject)
    else:
        # A vendor's prefix, as in X-WP-Total, changes nothing.
        vendor, _, rest = name.removeprefix("x-").partition("-")
        is_vendor = vendor == "ms" or meaning(vendor) in Word.UNKNOWN | Word.PLURAL
        is_plain = meaning(rest) & (Word.TOTAL | Word.NEXT | Word.PAGES | Word.MORE)
        own = rest if is_vendor and (is_plain or rest in ("cursor", "locator")) else name
        yield Hint(name, text, meaning(own, page.subject))
