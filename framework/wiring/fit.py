"""Judges by its signature whether a class or function can play a role."""

import inspect
import re
from collections.abc import Callable, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from ..channel import CommunicationChannel


@cache
def misfit(role: Any, factory: Callable[..., Any]) -> str | None:
    """Why a class or function cannot play the role, as far as its annotations tell."""
    inspect.signature(factory, eval_str=True)  # Raises if an annotation names nothing.
    is_class = inspect.isclass(factory)
    methods = {"request", *(n for n, v in vars(role).items() if n[0] != "_" and callable(v))}
    for method in sorted(methods):
        if not hasattr(factory, method) and (is_class or method != "request"):
            return f"has no {method} method"
    request = getattr(factory, "__dict__", {}).get("request", getattr(factory, "request", factory))
    (channel,) = (base for base in role.__orig_bases__ if get_origin(base) is CommunicationChannel)
    result, argument = get_args(channel)
    if inspect.iscoroutinefunction(request) or inspect.isasyncgenfunction(request):
        return "is async. Call it with asyncio.run() from a plain function"
    if inspect.isgeneratorfunction(request) and get_origin(result) is not Sequence:
        return "yields, so a call would not run it. Have it return instead"
    try:
        signature = inspect.signature(request, eval_str=True)
    except NameError:  # Imported for the type checker only.
        return None
    taken = list(signature.parameters.values())[is_class and inspect.isfunction(request) :]
    if not taken:
        return f"takes no {_spelled(argument)}. Add a first parameter for it"
    if not _may_be(argument, taken[0].annotation):
        return f"takes {_spelled(taken[0].annotation)}, not {_spelled(argument)}"
    if not _may_be(signature.return_annotation, result):
        return f"returns {_spelled(signature.return_annotation)}, not {_spelled(result)}"
    return None


def _may_be(given: Any, wanted: Any) -> bool:
    """False only where no value of the one type can be of the other."""
    for one in _classes(given):
        for other in _classes(wanted):
            known = all(
                isinstance(c, type) and not getattr(c, "_is_protocol", 0) for c in (one, other)
            )
            if not known or {one, other} & {Any, inspect.Parameter.empty} or issubclass(one, other):
                return True
    return False


def _classes(annotation: Any) -> list[Any]:
    if get_origin(annotation) in (Union, UnionType):
        return [found for member in get_args(annotation) for found in _classes(member)]
    return [NoneType if annotation is None else get_origin(annotation) or annotation]


def _spelled(annotation: Any) -> str:
    return re.sub(r"(\w+\.)+", "", inspect.formatannotation(annotation))
