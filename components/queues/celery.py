"""The queue for several machines: Celery carries run ids over RabbitMQ or Redis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from threading import Condition, Thread
from time import monotonic
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from loguru import logger

from ...framework import ConfigError, HeadraceError
from ...framework.errors import require
from ...framework.store import StoreUnavailable

if TYPE_CHECKING:
    from .celery_app import Publisher, Receiver

_RESEND = 2.0
"""Seconds after which a message counts as lost, if its run still waits and its queue is empty."""
_RESEND_ANYWAY = 60.0
"""The same for a queue that is not empty. It doubles, so that a queue nobody serves stays short."""
_PROBE = 2.0
"""Seconds between tries of an idle connection."""


@dataclass
class _Sent:
    id: int
    first: float
    last: float


class CeleryQueue:
    """Sends from a thread of its own, so that no caller waits for the broker.

    `route` names the queue for a run. An offer that fails is dropped: the service repeats it.
    """

    def __init__(self, url: str, route: Callable[[int], str]) -> None:
        require("celery", "celery")
        require("redis", "celery")
        from .celery_app import CeleryApp

        try:
            parts = urlsplit(url)
            self._address = f"{parts.scheme}://{parts.hostname}:{parts.port or ''}".rstrip(":")
            self._app, self._route = CeleryApp(url), route
        except (ValueError, TypeError):  # Their text may quote a part of the password.
            raise ConfigError(
                "headrace.broker: not a broker's URL. Write it like redis://host:6379/0 or "
                "amqp://user:${PASSWORD}@host:5672/vhost."
            ) from None
        self.trouble: str | None = None
        self._offers: dict[int, str] = {}
        self._sent: dict[str, _Sent] = {}
        self._change, self._closed = Condition(), False
        self._receiver: Receiver | None = None
        self._sender = Thread(target=self._send_offers, name="offers", daemon=True)
        self._sender.start()

    def offer(self, lane: str, id: int) -> None:
        with self._change:
            self._offers[id] = lane
            self._change.notify()

    def check(self) -> None:
        try:
            self._app.publisher().close()
        except Exception as error:
            raise HeadraceError(self._explain(error)) from None

    def consume(
        self, queues: Sequence[str], take: Callable[[int], object], has_room: Callable[[], bool]
    ) -> None:
        with logger.catch(message="Celery failed"):
            self._receiver = self._app.receiver(queues, take, has_room)
            self._receiver.run()

    def wake(self) -> None:
        if self._receiver:
            self._receiver.wake()

    def close(self) -> None:
        """Send what is still on offer, if that takes under a second."""
        with self._change:
            self._closed = True
            self._change.notify()
        self._sender.join(1)

    def _send_offers(self) -> None:
        publisher, last = None, False
        while not last:
            with self._change:
                self._change.wait_for(lambda: self._offers or self._closed, _PROBE)
                offers, self._offers, last = self._offers, {}, self._closed
            if offers or not last:
                publisher = self._deliver(publisher, offers)
        if publisher:
            publisher.close()

    def _deliver(self, publisher: Publisher | None, offers: dict[int, str]) -> Publisher | None:
        """Send these, or with none try the connection. Returns it if it is still good."""
        try:
            publisher = publisher or self._app.publisher()
            if not offers:
                publisher.probe()
            for id, lane in offers.items():
                with suppress(StoreUnavailable):
                    self._send(publisher, lane, id)
        except Exception as error:  # Each transport has errors of its own.
            if not self.trouble:
                logger.error("{} Queued runs wait for it.", self._explain(error))
            self.trouble = self._explain(error)
            if publisher:
                publisher.close()
            return None
        if self.trouble:
            logger.info("The broker is back")
            self.trouble = None
        return publisher

    def _send(self, publisher: Publisher, lane: str, id: int) -> None:
        now, sent = monotonic(), self._sent.get(lane)
        if sent is None or sent.id != id:
            publisher.send(self._route(id), id)
            self._sent[lane] = _Sent(id, now, now)
        elif now > sent.last + _RESEND:
            queue = self._route(id)
            overdue = now > sent.last + max(_RESEND_ANYWAY, sent.last - sent.first)
            if overdue or not publisher.waiting(queue):
                publisher.send(queue, id)
                sent.last = now

    def _explain(self, error: Exception) -> str:
        return (
            f"The broker {self._address} cannot be used: {str(error).rstrip('.') or repr(error)}. "
            "Check headrace.broker, and that its server is up."
        )
