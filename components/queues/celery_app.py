"""Celery as Headrace sets it up: one task, whose one argument is a run's id.

The task only starts the run, and its message is acknowledged at once. So neither RabbitMQ's
consumer timeout nor Redis's visibility timeout ever meets a long run.
"""

import ssl
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from celery import Celery
from celery.exceptions import Reject
from celery.worker.consumer import Consumer
from loguru import logger

TASK = "headrace.run"
PREFIX = "headrace."
"""Of each queue's name at the broker."""

_PATIENCE = 10
"""Seconds until a broker that does not answer counts as away."""

_SETTINGS = {
    "accept_content": ["json"],
    "task_serializer": "json",
    "task_default_queue": f"{PREFIX}default",
    "task_default_delivery_mode": "transient",  # The store has the run on disk already.
    "task_ignore_result": True,
    "task_acks_late": True,
    "broker_connection_timeout": _PATIENCE,
    "broker_connection_max_retries": None,
    "broker_connection_retry_on_startup": True,
    "broker_channel_error_retry": True,
    "broker_heartbeat": 30,
    "worker_prefetch_multiplier": 1,
    "worker_enable_prefetch_count_reduction": False,
    "worker_enable_remote_control": False,
}

# Redis hands over one message at a time, and has no acknowledgements. Where kombu imitates them,
# one that fails in an outage would count against the prefetch limit for ever.
_FOR_REDIS = {
    "worker_prefetch_multiplier": 0,
    "broker_transport_options": {
        "ack_emulation": False,
        "socket_timeout": _PATIENCE,
        "socket_connect_timeout": _PATIENCE,
    },
}


class CeleryApp(Celery):
    """Keeps apart from any Celery application of the user's, and from its CELERY_* variables."""

    backend_cls = "disabled"

    def __init__(self, url: str) -> None:
        super().__init__("headrace", set_as_current=False, fixups=[])
        self._url, parts = url, urlsplit(url)
        # Left to itself, kombu accepts any certificate, or one for any host.
        tls = {
            "amqps": {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": parts.hostname},
            "rediss": {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True},
        }
        redis = _FOR_REDIS if parts.scheme.startswith("redis") else {}
        self.conf.update(_SETTINGS | redis, broker_use_ssl=tls.get(parts.scheme))
        self.connection_for_write()  # Parses the URL, and does not connect yet.

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(self._url, **options)

    connection_for_read = connection_for_write

    def publisher(self) -> "Publisher":
        return Publisher(self)

    def receiver(
        self, queues: Sequence[str], take: Callable[[int], object], has_room: Callable[[], bool]
    ) -> "Receiver":
        return Receiver(self, queues, take, has_room)


class Publisher:
    """A connection for sending, for one thread. It tries nothing twice."""

    def __init__(self, app: Any) -> None:
        options = {"max_retries": 0, "read_timeout": _PATIENCE, "write_timeout": _PATIENCE}
        self._app, self._connection = app, app.connection_for_write(transport_options=options)
        try:
            self._connection.connect()
            self._producer = app.amqp.Producer(self._connection, auto_declare=False)
            self.probe()
        except BaseException:
            self.close()
            raise

    def send(self, queue: str, id: int) -> None:
        self._app.send_task(
            TASK,
            [id],
            queue=PREFIX + queue,
            producer=self._producer,
            retry=False,
            ignore_result=True,
        )

    def waiting(self, queue: str) -> int:
        """How many messages no worker has taken yet."""
        declared = self._app.amqp.queues[PREFIX + queue].bind(self._producer.channel)
        return declared.queue_declare().message_count

    def probe(self) -> None:
        self.waiting("default")

    def close(self) -> None:
        with suppress(Exception):  # It may be broken already.
            self._connection.release()


class Receiver:
    """A Celery worker that consumes only while there is room, and so leaves the rest to others.

    A process can have one.
    """

    def __init__(
        self,
        app: Any,
        queues: Sequence[str],
        take: Callable[[int], object],
        has_room: Callable[[], bool],
    ) -> None:
        @app.task(name=TASK, shared=False)
        def run(id: object) -> None:
            if type(id) is not int or not 0 < id < 2**63:
                logger.warning("Dropped a message that holds no run id")
                return
            if has_room():
                take(id)
                self._worker.consumer.adjust()  # Before the acknowledgement lets the next one in.
            else:
                self._worker.consumer.adjust()
                raise Reject("This worker has no room", requeue=True)

        self._worker = app.WorkController(
            queues=[PREFIX + queue for queue in queues],
            pool="solo",
            concurrency=1,
            consumer_cls=partial(_Consumer, has_room),
            without_mingle=True,
            without_gossip=True,
            without_heartbeat=True,
        )

    def run(self) -> None:
        self._worker.app.set_current()  # For this thread only, where Celery looks the task up.
        self._worker.start()

    def wake(self) -> None:
        """Safe from any thread."""
        self._worker.consumer.call_soon(self._worker.consumer.adjust)


class _Consumer(Consumer):
    task_consumer: Any
    connection: Any

    def __init__(self, has_room: Callable[[], bool], *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._has_room, self._adjusting = has_room, False

    def on_ready(self) -> None:
        """Each new connection starts out consuming."""
        super().on_ready()
        self.adjust()

    def call_soon_ack(self, p: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """At once: tasks run in the loop's own thread, which would sleep on a deferred call."""
        return p(*args, **kwargs)

    def adjust(self) -> None:
        """Start or stop consuming."""
        # A message can arrive while the broker's answer is awaited.
        if self._adjusting or not self.connection:
            return
        tasks, self._adjusting = self.task_consumer, True
        try:
            while (room := self._has_room()) != tasks.consuming_from(tasks.queues[0]):
                if room:
                    tasks.consume()
                    self._read_on()
                else:
                    tasks.cancel()
        finally:
            self._adjusting = False

    def _read_on(self) -> None:
        """TLS may have read a message along with the answer, and the loop would not see it."""
        if self.hub and self.connection.transport.driver_type == "amqp":
            self.connection.transport.on_readable(self.connection.connection, self.hub)
