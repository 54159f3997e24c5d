"""The one protocol that every component implements."""

from typing import Protocol, TypeVar

TData = TypeVar("TData", covariant=True)
TValue = TypeVar("TValue", contravariant=True)


class CommunicationChannel(Protocol[TData, TValue]):
    """Takes a `TValue`, and returns `TData`."""

    def request(self, value: TValue, /) -> TData: ...
