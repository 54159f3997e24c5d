"""A network link on loopback, which counts bytes and can be slow, far, or cut."""

import socket
import time
from collections import deque
from contextlib import ExitStack, suppress
from queue import Queue
from threading import Lock, Thread

from sqlalchemy import make_url


class Link(ExitStack):
    """All connections and both directions share the `megabits` a second. `delay` is a round trip's.

    Once `cut_at` bytes have passed, every open connection is cut.
    """

    def __init__(self, megabits=None, delay=0.0):
        super().__init__()
        self.megabits, self.delay = megabits, delay
        self.bytes, self.cut_at = 0, None
        self._open, self._lock, self._free_at = set(), Lock(), 0.0
        self.callback(self.cut)

    def to(self, url, tap=None):
        """The way through the link to the database of a URL on loopback.

        Traffic waits for `tap(request, answered)`, which is called before a request is passed on,
        and again before its answer is. For a new connection the request is empty.
        """
        if not (port := make_url(url).port):
            return url
        listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.callback(_shut, listener)
        _start(self._accept, listener, port, tap or (lambda *_: None))
        return url.replace(f":{port}/", f":{listener.getsockname()[1]}/")

    def cut(self):
        for end in list(self._open):
            _shut(end)

    def _accept(self, listener, port, tap):
        with suppress(OSError):
            while True:
                _start(self._join, listener.accept()[0], port, tap)

    def _join(self, near, port, tap):
        unanswered = deque(maxlen=1)

        def asking(data):
            tap(data, False)
            unanswered.append(data)

        def answering(_):
            if unanswered:
                tap(unanswered.pop(), True)

        tap(b"", False)
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
            self._open |= {near, far}
            threads = []
            for one, other, first in (near, far, asking), (far, near, answering):
                one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                under_way = Queue(64)
                threads.append(_start(self._take, one, under_way, first))
                threads.append(_start(_give, other, under_way))
            for thread in threads:
                thread.join()
            self._open -= {near, far}

    def _take(self, end, under_way, first):
        with suppress(OSError):
            while data := end.recv(1 << 16):
                first(data)
                with self._lock:
                    self.bytes += len(data)
                    seconds = len(data) * 8e-6 / self.megabits if self.megabits else 0
                    self._free_at = sent = max(self._free_at, time.monotonic()) + seconds
                    if self.cut_at is not None and self.bytes >= self.cut_at:
                        self.cut_at = None
                        self.cut()
                under_way.put((sent + self.delay / 2, data))
                # A sender that is far ahead would keep the other connections waiting.
                _sleep_until(sent - 0.02)
        under_way.put(None)


def _give(end, under_way):
    for due, data in iter(under_way.get, None):
        _sleep_until(due)
        with suppress(OSError):
            end.sendall(data)
    _shut(end)


def _sleep_until(moment):
    if (left := moment - time.monotonic()) > 0:
        time.sleep(left)


def _shut(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


def _start(work, *arguments):
    thread = Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
