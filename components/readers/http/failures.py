"""Tells records from an error that a service sends with the status 200."""

import re

from ...files.jsonpath import JsonNode
from .settings import Shape
from .vocabulary import UNRELATED, Word, meaning

_USUAL = "error", "errors", "success", "ok", "status", "code", "statuscode", "status_code"
_SENTENCE = re.compile(r"\D*[^\W\d]{2}[,.:]? [^\W\d]{2}\D*")
_ALL_IS_WELL = re.compile(r"^2\d\d$|\b(ok|0|empty)\b|\b(succ?e|erfolg|[eé]xito)|成功", re.I)
_NO_MORE = Word.RECORDS | Word.MORE | Word.PAGE | Word.PAGES | Word.LAST | Word.DONE | Word.TOTAL


def is_error(body: JsonNode, records: JsonNode | None, earlier: JsonNode | None, path: str) -> bool:
    """Whether the body has the usual fields of an error, or a message in place of its records."""
    said = {key.lower(): n.value for key, n in body.children.items() if key.lower() in _USUAL}
    if (
        (said.get("error") or said.get("errors"))
        or False in (said.get("success", True), said.get("ok", True))
        or str(said.get("status")).lower() in ("error", "fail", "failed")
    ):
        return True
    if records and not re.fullmatch(rb"null|\[\s*\]|\{\s*\}", memoryview(records.raw)):
        return False
    if any(type(code) is int and 400 <= code < 600 for code in said.values()):
        return True
    values = body.values(path)
    messages = {key for key in values if meaning(key) & Word.MESSAGE}
    sentences = {key for key, value in values.items() if _is_sentence(value)}
    if earlier:
        usual = earlier.values(path)
        suspects = {key for key in messages | sentences if values[key] != usual.get(key)}
    else:  # With no page to compare it to, only a null is doubtful.
        suspects = messages & sentences if records and records.value is None else set()
    return any(values[key] and _is_complaint(str(values[key])) for key in suspects)


def is_only_a_message(node: JsonNode) -> bool:
    """Whether an object is a remark by the service, rather than a record."""
    others = (key for key in node.children if key.lower() not in _USUAL)
    return all(meaning(key) == Word.MESSAGE for key in others)


def shape_of(found: JsonNode | None) -> Shape | None:
    """Return what the value at the records' path is, where that is beyond doubt."""
    if not found or not found.children:
        return "list" if found and found.is_list else None
    children = found.children
    if all(node.is_object for node in children.values()):
        # The keys of a map are data: its values are alike, and no key is a word of envelopes.
        alike = set.intersection(*(set(node.children) for node in children.values()))
        are_data = all(meaning(key) & UNRELATED or not key.isalpha() for key in children)
        has_digit = any(map(str.isdigit, "".join(children)))
        return "map" if alike and are_data and (len(children) > 1 or has_digit) else None
    lists = [node for _, node in found.around(None) if node.is_list]
    if any(node.items and bytes(node.items[0])[:1] in b"[{" for node in lists):
        return None
    ids = [node.value for key, node in children.items() if key.lower() == "id"]
    if ids and (isinstance(ids[0], int) or "message" not in children):
        return "record"
    has_data = any(meaning(key) & (Word.UNKNOWN | Word.MONEY) for key in children)
    is_envelope = len(children) < 2 or not has_data or not all(node.items for node in lists)
    return None if is_envelope or _has_a_message(found) else "record"


def _has_a_message(node: JsonNode) -> bool:
    values = node.values()
    is_brief = len(values) <= 3 and any(map(_is_sentence, values.values()))
    return is_brief or any(meaning(key) & Word.MESSAGE for key in values)


def _is_sentence(value: object) -> bool:
    return isinstance(value, str) and bool(_SENTENCE.fullmatch(value[:200]))


def _is_complaint(message: str) -> bool:
    """Neither "OK" nor "No more orders" is one."""
    words = meaning(message)
    is_end = words in _NO_MORE | Word.PLURAL and words != Word.PLURAL and not message.isdigit()
    return not (is_end or _ALL_IS_WELL.search(message))
