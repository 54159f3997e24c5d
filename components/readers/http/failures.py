"""Recognises an error that a service sends with the status 200."""

import re

from .jsonpath import JsonNode
from .vocabulary import Word, meaning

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


def has_a_message(node: JsonNode) -> bool:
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
