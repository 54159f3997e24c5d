"""Sends requests: signs in, retries, follows redirects, and keeps credentials at home."""

import json
import logging
import re
import socket
import ssl
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, timedelta
from email.utils import parsedate_to_datetime
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any
from urllib.parse import quote_plus

import httpx2 as httpx
import tenacity

from ....framework import HeadraceError, RunContext
from ...encodings.arrow_text import encode_json
from .settings import ApiKey, Auth, Basic, Bearer, OAuth2

_TRANSIENT = 408, 425, 429, 500, 502, 503, 504
_MAX_REDIRECTS = 10


@dataclass(frozen=True)
class Call:
    url: httpx.URL
    method: str = "GET"
    body: Any = None
    form: Mapping[str, str] | None = None

    def __str__(self) -> str:
        """Without the query, which may hold a token."""
        return f"{self.method} {self.url.copy_with(query=None, userinfo=b'', fragment=None)}"


@dataclass(frozen=True)
class Answer:
    call: Call
    response: httpx.Response
    body: IO[bytes]


@dataclass(frozen=True)
class Limits:
    timeout: timedelta
    attempts: int
    max_wait: timedelta


@dataclass
class _Credentials:
    """What only one origin may see."""

    home: httpx.URL
    headers: dict[str, str]
    params: dict[str, str] = field(default_factory=dict)

    def belong_to(self, url: httpx.URL) -> bool:
        home = self.home
        upgraded = (home.scheme, home.port, url.scheme, url.port) == ("http", None, "https", None)
        return url.host == home.host and (
            upgraded or (url.scheme, url.port) == (home.scheme, home.port)
        )


class _Transient(HeadraceError):
    wait: float | None = None


class Client:
    """One run's conversation with a service."""

    def __init__(
        self,
        home: httpx.URL,
        headers: Mapping[str, str],
        auth: Auth | None,
        limits: Limits,
        ca_file: Path | None,
        run: RunContext,
    ) -> None:
        self._auth, self._limits, self._run = auth, limits, run
        self._credentials = _Credentials(home, dict(headers))
        self._secrets: set[str] = set()
        self._socket: socket.socket | None = None
        self._signed_in = False
        for name, value in (*headers.items(), *home.params.multi_items()):
            run.secrets.find(name, value)
            run.secrets.find("", f"?{name}={quote_plus(value)}")
            if run.secrets.hide(value) != value:
                self._secrets.add(value)
        if home.userinfo and not auth:
            self._auth = Basic.model_validate({"user": home.username, "password": home.password})
        try:
            verify = ssl.create_default_context(cafile=ca_file) if ca_file else True
        except OSError as error:
            raise HeadraceError(f"ca_file {ca_file} cannot be used: {error}") from None
        self._http = httpx.Client(timeout=limits.timeout.total_seconds(), verify=verify)

    @contextmanager
    def open(self) -> Iterator[None]:
        def redact(record: logging.LogRecord) -> bool:  # httpx logs each URL in full.
            record.msg, record.args = self._run.secrets.hide(record.getMessage()), ()
            return True

        log = logging.getLogger(httpx.__name__)
        log.addFilter(redact)
        try:
            with self._http, self._run.interruptible(self._hang_up):
                yield
        finally:
            log.removeFilter(redact)

    def fetch(self, call: Call) -> Answer:
        """The successful answer to a call. The caller closes its body."""
        fresh, self._signed_in = not self._signed_in, True
        if fresh:
            self._sign_in()
        answer = self._persist(call, self._credentials)
        if answer.response.status_code == 401 and isinstance(self._auth, OAuth2) and not fresh:
            answer.body.close()
            self._sign_in()  # The token has expired.
            answer = self._persist(call, self._credentials)
        return self._accepted(answer)

    def excerpt(self, text: str) -> str:
        """The start of what the service said, fit for a message."""
        with suppress(ValueError, RecursionError):  # JSON may spell an echoed secret with escapes.
            text = json.dumps(json.loads(text), ensure_ascii=False)
        return " ".join(self._run.secrets.hide(text).split())[:300]

    def _secret(self, value: str) -> str:
        self._run.secrets.add(value)
        self._secrets.add(value)
        return value

    def _basic(self, user: str, password: str) -> str:
        self._secret(password if len(password) > 1 else user)  # An API key may stand as the user.
        return f"Basic {self._secret(b64encode(f'{user}:{password}'.encode()).decode())}"

    def _sign_in(self) -> None:
        headers, params = self._credentials.headers, self._credentials.params
        match self._auth:
            case Bearer(token=token):
                headers["Authorization"] = f"Bearer {self._secret(token.get_secret_value())}"
            case Basic(user=user, password=password):
                headers["Authorization"] = self._basic(user, password.get_secret_value())
            case ApiKey(key=key, header=header, param=param):
                (params if param else headers)[param or header] = self._secret(
                    key.get_secret_value()
                )
            case OAuth2() as grant:
                headers["Authorization"] = f"Bearer {self._secret(self._token(grant))}"

    def _token(self, grant: OAuth2) -> str:
        secret, headers = self._secret(grant.client_secret.get_secret_value()), {}
        form = {"grant_type": "client_credentials", **grant.params}
        if grant.scope:
            form["scope"] = grant.scope
        if grant.send == "body":
            form |= {"client_id": grant.client_id, "client_secret": secret}
        else:  # RFC 6749, section 2.3.1, has both form-encoded first.
            headers["Authorization"] = self._basic(quote_plus(grant.client_id), quote_plus(secret))
        call = Call(httpx.URL(grant.token_url), "POST", form=form)
        credentials = _Credentials(call.url, headers | {"Accept": "application/json"})
        with self._accepted(self._persist(call, credentials)).body as body:
            with suppress(ValueError, KeyError, TypeError):
                return "" + json.load(body)["access_token"]
            raise HeadraceError(f"{call} answered without an access_token. Check token_url.")

    def _accepted(self, answer: Answer) -> Answer:
        if answer.response.status_code not in (200, 201, 203, 204):
            raise HeadraceError(self._refusal(answer))
        return answer

    def _refusal(self, answer: Answer) -> str:
        with answer.body:
            said = self.excerpt(answer.body.read(1 << 16).decode(errors="replace"))
        response = answer.response
        message = f"{answer.call} answered {response.status_code} {response.reason_phrase}"
        if not self._credentials.belong_to(answer.call.url) and response.status_code in (401, 403):
            message += " (the service's credentials are not sent to another origin)"
        return f"{message}: {said}" if said else f"{message}."

    def _persist(self, call: Call, credentials: _Credentials) -> Answer:
        def pause(state: Any) -> float:
            asked, limit = state.outcome.exception().wait, self._limits.max_wait.total_seconds()
            return min(2 ** (state.attempt_number - 1), 30, limit) if asked is None else asked

        def announce(state: Any) -> None:
            error = state.outcome.exception()
            self._run.log.warning("Trying again in {:g} s: {}", state.upcoming_sleep, error)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Transient),
            stop=tenacity.stop_after_attempt(self._limits.attempts),
            wait=pause,
            sleep=self._run.sleep,
            before_sleep=announce,
            reraise=True,
        )
        return retrying(self._follow, call, credentials)

    def _follow(self, call: Call, credentials: _Credentials) -> Answer:
        for _ in range(_MAX_REDIRECTS):
            answer = self._send(call, credentials)
            response = answer.response
            if response.status_code in _TRANSIENT:
                error = _Transient(self._refusal(answer))
                error.wait = self._asked_wait(response)
                if (error.wait or 0) > self._limits.max_wait.total_seconds():
                    raise HeadraceError(
                        f"The service asks for a wait of {error.wait:,.0f} s, which is longer "
                        f"than max_wait. {error}"
                    )
                raise error
            if not response.has_redirect_location:
                return answer
            answer.body.close()
            url = call.url.join(response.headers["Location"])
            if call.method != "GET" and response.status_code in (301, 302):
                raise HeadraceError(
                    f"{call} has moved to {Call(url, call.method)}. Correct the url."
                )
            call = Call(url) if response.status_code == 303 else replace(call, url=url)
        raise HeadraceError(f"{call} redirects more than {_MAX_REDIRECTS} times.")

    def _asked_wait(self, response: httpx.Response) -> float | None:
        text = response.headers.get("Retry-After", "").strip()
        if re.fullmatch(r"\d+(\.\d+)?", text):
            return float(text)
        with suppress(ValueError):
            until = parsedate_to_datetime(text)
            until = until if until.tzinfo else until.replace(tzinfo=UTC)
            return max((until - self._run.clock.now()).total_seconds(), 0)
        return None

    def _request(self, call: Call, credentials: _Credentials) -> httpx.Request:
        url = call.url.copy_with(userinfo=b"")
        body = None if call.body is None else encode_json(call.body)  # A cursor keeps its digits.
        request = self._http.build_request(call.method, url, content=body, data=call.form)
        if body:
            request.headers.setdefault("Content-Type", "application/json")
        request.extensions["trace"] = self._trace
        if credentials.belong_to(url):
            request.headers.update(credentials.headers)
            missing = {k: v for k, v in credentials.params.items() if url.params.get(k) != v}
            request.url = url.copy_merge_params(missing) if missing else url
        elif call.body or call.form:
            raise HeadraceError(
                f"The service points to another origin, {call}, which gets no body."
            )
        else:
            request.headers.pop("Cookie", None)
            for name, value in url.params.multi_items():
                if value in self._secrets:
                    request.url = request.url.copy_remove_param(name)
        return request

    def _send(self, call: Call, credentials: _Credentials) -> Answer:
        body = SpooledTemporaryFile(16 << 20)  # noqa: SIM115
        try:
            response = self._http.send(self._request(call, credentials), stream=True)
            try:
                for chunk in response.iter_bytes():
                    self._run.checkpoint()
                    body.write(chunk)
            finally:
                response.close()
            self._run.checkpoint()  # Hanging up ends a body without a length as if it were whole.
        except BaseException as error:
            body.close()
            self._run.checkpoint()
            if not isinstance(error, httpx.HTTPError | httpx.InvalidURL):
                raise
            raise _explained(call, error) from None
        body.seek(0)
        return Answer(call, response, body)

    def _trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._socket = details["return_value"].get_extra_info("socket")

    def _hang_up(self) -> None:
        if self._socket:
            self._socket.shutdown(socket.SHUT_RDWR)


def _explained(call: Call, error: Exception) -> HeadraceError:
    if isinstance(error, httpx.TimeoutException):
        return _Transient(f"{call} gave no answer within the timeout.")
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return HeadraceError(f"{call} failed: {error}. For a private authority, set ca_file.")
    lasting = httpx.LocalProtocolError | httpx.UnsupportedProtocol | httpx.InvalidURL
    return (HeadraceError if isinstance(error, lasting) else _Transient)(f"{call} failed: {error}")
