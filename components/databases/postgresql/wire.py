"""COPY through libpq itself. psycopg takes twice as long for a row, and a round trip for a COPY."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from functools import partial
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector
from typing import Any

Batches = Iterator[list[bytes]]
"""The rows of a COPY, as many at a time as have arrived."""


def copies(driver: Any, script: bytes) -> Generator[Batches]:
    """Send statements as one message, and give the rows of each COPY among them.

    Each must be read to its end before the next is asked for. Closing early cancels the rest.
    """
    from psycopg import Error, pq

    libpq, is_copying = driver.pgconn, False

    def advance() -> None:
        """Go on to the next COPY. After the last one's rows, this frees the connection."""
        nonlocal is_copying
        results = iter(partial(_result, libpq), None)
        is_copying = any(result.status == pq.ExecStatus.COPY_OUT for result in results)

    libpq.send_query(script)
    try:
        flush(libpq)
        advance()
        while is_copying:
            yield _rows(libpq, advance)
    finally:
        with suppress(Error):  # The first error is the one to report.
            if libpq.transaction_status == pq.TransactionStatus.ACTIVE:
                driver.cancel_safe(timeout=5)
                _discard(libpq)


def flush(libpq: Any) -> None:
    """Wait until all is sent. libpq would keep any amount for a server that is slow to take it."""
    while libpq.flush():
        _wait(libpq, EVENT_READ | EVENT_WRITE)


def _rows(libpq: Any, then: Callable[[], None]) -> Batches:
    take, waits = libpq.get_copy_data, 0
    length, row = take(1)
    while length >= 0:
        rows = []
        while length > 0:
            rows.append(row.tobytes())
            length, row = take(1)
        if rows:
            yield rows
        if not length:
            libpq.consume_input()
            length, row = take(1)
        if not length:
            # In a long stream, waking for each of the server's packets slows both sides.
            if (waits := waits + 1) > 3:
                time.sleep(0.0005)
            _wait(libpq, EVENT_READ)
            length, row = take(1)
    then()  # Only the next result tells whether those were all.


def _result(libpq: Any) -> Any:
    """Return the next statement's, or None after the last. Raise that of one that has failed."""
    from psycopg import Error, OperationalError, errors, pq

    if (result := _next(libpq)) is None or result.status != pq.ExecStatus.FATAL_ERROR:
        return result
    with suppress(Error):
        _discard(libpq)
    error = errors.error_from_result(result)
    raise error if error.sqlstate else OperationalError(str(error))


def _discard(libpq: Any) -> None:
    from psycopg import pq

    while (result := _next(libpq)) is not None:
        while result.status == pq.ExecStatus.COPY_OUT and (size := libpq.get_copy_data(1)[0]) >= 0:
            if not size:
                _wait(libpq, EVENT_READ)


def _next(libpq: Any) -> Any:
    while libpq.is_busy():
        _wait(libpq, EVENT_READ)
    return libpq.get_result()


def _wait(libpq: Any, events: int) -> None:
    with DefaultSelector() as selector:
        selector.register(libpq.socket, events)
        selector.select(0.1)  # On Windows, no signal would end it.
    libpq.consume_input()
