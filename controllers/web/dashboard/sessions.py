"""Knows a browser by one cookie, which signs it in and ties its forms to it.

Nothing is stored, so every service with the same token honours the cookie, also while the store
is away, and a new token signs everyone out.
"""

import hmac
from secrets import token_urlsafe
from time import time
from urllib.parse import quote, urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

SIGN_IN = "/sign-in"
LIFETIME = 12 * 3600
"""Seconds from a sign-in to its end."""

_FOR_PROGRAMS = "/api/", "/metrics", "/openapi.json"


def prefix(request: Request) -> str:
    """Return the path under which another web app has mounted this one, if any."""
    return quote(request.scope.get("root_path", ""))


def own_path(request: Request) -> str:
    """Return the path below that, as the routes see it."""
    path, root = request.scope["path"], request.scope.get("root_path", "")
    return path.removeprefix(root) if path.startswith(f"{root}/") else path


def is_page(request: Request) -> bool:
    """Whether the path is the dashboard's. The cookie opens no other."""
    return not own_path(request).startswith(_FOR_PROGRAMS)


class BrowserSessions:
    def __init__(self, token: str | None) -> None:
        self.required, self._key = token is not None, (token or "").encode()

    def refusal(self, request: Request) -> Response | None:
        """The way to the sign-in, for a browser that needs it."""
        path, query = own_path(request), request.scope["query_string"].decode("latin-1")
        if path == SIGN_IN or path.startswith("/static/") or self.signed_in(request):
            return None
        back = {"back": f"{path}?{query}" if query else path} if request.method == "GET" else {}
        return RedirectResponse(f"{prefix(request)}{SIGN_IN}?{urlencode(back)}".rstrip("?"), 303)

    def signed_in(self, request: Request) -> bool:
        claim, _, signature = (recall(request, "session") or "").rpartition(".")
        genuine = _same(signature, self._sign("session", claim))
        return self.required and genuine and int(claim.partition(".")[0]) > time()

    def sign_in(self, token: str) -> str | None:
        """A signed-in cookie, if this is the token."""
        if not (self.required and hmac.compare_digest(token.strip().encode(), self._key)):
            return None
        claim = f"{int(time()) + LIFETIME}.{token_urlsafe(16)}"
        return f"{claim}.{self._sign('session', claim)}"

    def anonymous(self) -> str:
        """A cookie that is good for forms, and signs nobody in."""
        return token_urlsafe(16)

    def proof(self, cookie: str) -> str:
        """The hidden field of this browser's forms, which no other site's page can read."""
        return self._sign("form", cookie)

    def proves(self, cookie: str, proof: str) -> bool:
        return _same(proof, self.proof(cookie))

    def _sign(self, purpose: str, text: str) -> str:
        return hmac.digest(self._key, f"{purpose}:{text}".encode(), "sha256").hex()


def recall(request: Request, name: str) -> str | None:
    return request.cookies.get(_named(request, name))


def remember(
    request: Request, response: Response, name: str, value: str, seconds: int | None = None
) -> None:
    """Set a cookie that no script reads and no other site's form sends. 0 seconds remove it."""
    # Behind a proxy, only the browser's Origin tells that it speaks HTTPS.
    secure = request.headers.get("origin", request.scope["scheme"]).startswith("https")
    name, path = _named(request, name), prefix(request) or "/"
    response.set_cookie(name, value, seconds, path=path, secure=secure, httponly=True)


def _named(request: Request, name: str) -> str:
    """Cookies ignore ports, so two services on one machine would overwrite each other's."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"headrace_{name}_{port}" if port.isascii() and port.isdigit() else f"headrace_{name}"


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())
