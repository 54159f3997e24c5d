"""The HTTP reader's settings, and its workflow."""

import re
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

from pydantic import PositiveInt
from pydantic_core import to_jsonable_python

from ....framework import Duration, HeadraceError, Reader, RunContext, Table
from ...files.layout import Declared, Layout
from ...files.templates import dated
from .settings import Auth, Paging

if TYPE_CHECKING:
    from ...files.spool import Spool

Parameter = str | int | float | bool


class HttpReader(Reader):
    """Fetches all pages of a service into one table, before any of it is delivered.

    `records`, `next`, `total` and `error` are paths into a JSON answer, such as "links.next".
    """

    def __init__(
        self,
        url: str,
        table: str | None = None,
        key: Sequence[str] = (),
        columns: Declared | None = None,
        method: Literal["GET", "POST"] | None = None,
        headers: dict[str, str] | None = None,
        params: dict[str, Parameter | list[Parameter]] | None = None,
        body: dict[str, Any] | None = None,
        auth: Auth | None = None,
        format: Literal["json", "jsonl", "csv"] | None = None,
        layout: Layout | None = None,
        records: str | None = None,
        next: str | None = None,
        paging: Paging | None = None,
        total: str | None = None,
        total_header: str | None = None,
        error: str | None = None,
        timeout: Duration = timedelta(seconds=60),
        attempts: PositiveInt = 5,
        max_wait: Duration = timedelta(minutes=5),
        max_pages: PositiveInt = 100_000,
        ca_file: Path | None = None,
    ) -> None:
        """
        url: The first page. Like headers, params and body, it can hold {date}.
        table: The table's name. The default is the end of the URL's path.
        key: The columns that identify a row.
        columns: Column types by name, such as { day = "date", price = "decimal(12,2)" }.
        method: The default is POST with a body, and GET without.
        headers: Sent with each request to the URL's origin.
        params: Added to the URL's query.
        body: Sent as JSON.
        auth: How to sign in: bearer, basic, api_key or oauth2.
        format: The default follows the content type, and then the URL's extension.
        layout: How a CSV body is laid out, and how declared columns are spelled.
        records: The path of the list of records. The default is the body itself.
        next: The path of the link to the next page.
        paging: Any other way to the next page. The default follows the Link header.
        total: The path of the stated number of records. Any other count fails the run.
        total_header: The header with that number, instead.
        error: The path of a field that only an error sets, in place of the usual ones. "" for none.
        timeout: For connecting, and for each wait for data.
        attempts: How often a request is tried, in all.
        max_wait: A longer Retry-After fails the run at once.
        max_pages: More pages fail the run.
        ca_file: A PEM file with the certificate authorities to trust, instead of the system's.
        """
        address = urlsplit(url)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise ValueError("give a url that starts with https:// or http://.")
        if next and paging:
            raise ValueError("give either next or paging, not both.")
        if body is not None and method == "GET":
            raise ValueError('a body needs method = "POST".')
        self._url, self._method = url, method or ("GET" if body is None else "POST")
        self._headers, self._params, self._body = headers or {}, params or {}, body
        self._origin = f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path}"
        named = re.sub(r"[-_./]*\{date[^}]*\}", "", address.path)
        self._table = table or PurePosixPath(named).stem or "data"
        self._key, self._columns, self._layout = key, columns, layout or Layout()
        self._auth, self._ca_file, self._limits = auth, ca_file, (timeout, attempts, max_wait)
        self._content = format, records, error
        self._paging = next, paging, total, total_header, max_pages

    def request(self, run: RunContext, /) -> list[Table]:
        from ...files.spool import Spool
        from ...files.typed import table_of

        self._fetch(spool := Spool(run, self._columns), run)
        return [table_of(spool, self._table, self._origin, self._layout, self._key)]

    def _fetch(self, spool: "Spool", run: RunContext) -> None:
        import httpx2 as httpx

        from .bodies import Bodies
        from .client import Call, Client, Limits
        from .paging import Walk

        headers = dated(self._headers, run.date)
        try:
            url = httpx.URL(dated(self._url, run.date))
            if self._params:
                url = url.copy_merge_params(dated(self._params, run.date))
            call = Call(url, self._method, to_jsonable_python(dated(self._body, run.date)))
            client = Client(url, headers, self._auth, Limits(*self._limits), self._ca_file, run)
            bodies = Bodies(spool, client, *self._content, self._layout)
            with client.open():
                Walk(bodies, *self._paging).take(call)
        except httpx.InvalidURL as error:
            raise HeadraceError(f"{self._origin}: a URL is not valid: {error}") from None
