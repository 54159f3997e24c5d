"""Signs in to a service, and keeps what only its origin may see."""

import json
from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from urllib.parse import quote_plus

import httpx2 as httpx

from ....framework import HeadraceError
from ....framework.secrets import Secrets
from .messages import HttpRequest, HttpResponse
from .settings import ApiKey, Auth, Basic, Bearer, OAuth2


class Credentials:
    """The headers and query values for one origin. All secrets among them are hidden in output."""

    def __init__(self, home: httpx.URL, headers: Mapping[str, str], secrets: Secrets) -> None:
        self._home, self._secrets = home, secrets
        self._headers, self._params = dict(headers), dict[str, str]()
        self._hidden: set[str] = set()
        for name, value in (*headers.items(), *home.params.multi_items()):
            secrets.find(name, value)
            secrets.find("", f"?{name}={quote_plus(value)}")
            if secrets.hide(value) != value:
                self._hidden.add(value)

    def belong_to(self, url: httpx.URL) -> bool:
        home = self._home
        upgraded = (home.scheme, home.port, url.scheme, url.port) == ("http", None, "https", None)
        return url.host == home.host and (
            upgraded or (url.scheme, url.port) == (home.scheme, home.port)
        )

    def apply(self, request: httpx.Request) -> None:
        """Add them to a request for their origin, and take them out of any other."""
        url = request.url
        if self.belong_to(url):
            request.headers.update(self._headers)
            missing = {k: v for k, v in self._params.items() if url.params.get(k) != v}
            request.url = url.copy_merge_params(missing) if missing else url
            return
        request.headers.pop("Cookie", None)
        for name, value in url.params.multi_items():
            if value in self._hidden:
                request.url = request.url.copy_remove_param(name)

    def sign_in(
        self, auth: Auth | None, send: Callable[[HttpRequest, "Credentials"], HttpResponse]
    ) -> None:
        match auth:
            case Bearer(token=token):
                self._headers["Authorization"] = f"Bearer {self._hide(token.get_secret_value())}"
            case Basic(user=user, password=password):
                self._headers["Authorization"] = self._basic(user, password.get_secret_value())
            case ApiKey(key=key, header=header, param=param):
                place = self._params if param else self._headers
                place[param or header] = self._hide(key.get_secret_value())
            case OAuth2():
                token = _access_token(send(*self._token_request(auth)))
                self._headers["Authorization"] = f"Bearer {self._hide(token)}"
            case None if self._home.userinfo:
                self._headers["Authorization"] = self._basic(
                    self._home.username, self._home.password
                )

    def _token_request(self, grant: OAuth2) -> tuple[HttpRequest, "Credentials"]:
        secret = self._hide(grant.client_secret.get_secret_value())
        headers = {"Accept": "application/json"}
        form = {"grant_type": "client_credentials", **grant.params}
        if grant.scope:
            form["scope"] = grant.scope
        if grant.send == "body":
            form |= {"client_id": grant.client_id, "client_secret": secret}
        else:  # RFC 6749, section 2.3.1, has both form-encoded first.
            headers["Authorization"] = self._basic(quote_plus(grant.client_id), quote_plus(secret))
        url = httpx.URL(grant.token_url)
        return HttpRequest(url, "POST", form=form), Credentials(url, headers, self._secrets)

    def _basic(self, user: str, password: str) -> str:
        self._hide(password if len(password) > 1 else user)  # An API key may stand as the user.
        return f"Basic {self._hide(b64encode(f'{user}:{password}'.encode()).decode())}"

    def _hide(self, value: str) -> str:
        self._secrets.add(value)
        self._hidden.add(value)
        return value


def _access_token(response: HttpResponse) -> str:
    with response.body, suppress(ValueError, KeyError, TypeError):
        if isinstance(token := json.load(response.body)["access_token"], str):
            return token
    raise HeadraceError(f"{response.request} answered without an access_token. Check token_url.")
