"""Who may send a request, and how much."""

import asyncio
import hashlib
import hmac
import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gloam.serve.answers import failure

MOST_BYTES = 32_000_000
UPLOAD_SECONDS = 30
_DISCARD_SECONDS = 2


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_key(key: str | None, given: str | None) -> None:
    def digest(text: str) -> bytes:  # of one length, so that the time taken does not tell the key's
        return hashlib.sha256(text.encode(errors="surrogatepass")).digest()

    if key and not hmac.compare_digest(digest(key), digest(given or "")):
        raise HTTPException(
            401,
            "The key is wrong or missing. Send the server's --key as the field api_key.",
            {"WWW-Authenticate": "Bearer"},
        )


class Guard:
    """Keeps out other sites' pages, and bounds each body while it arrives."""

    def __init__(self, app: ASGIApp, has_key: bool) -> None:
        self._app, self._has_key = app, has_key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = _Body(receive)

        async def send_after_body(message: Message) -> None:
            await body.discard()
            await send(message)

        try:
            self._check(Headers(scope=scope))
        except HTTPException as error:
            await failure(error)(scope, receive, send_after_body)
        else:
            await self._app(scope, body.receive, send_after_body)

    def _check(self, headers: Headers) -> None:
        host = headers.get("host", "localhost").lower()
        try:
            name, origin = urlsplit(f"//{host}").hostname, urlsplit(headers.get("origin", f"//{host}"))
        except ValueError as error:
            raise HTTPException(400, "The Host or Origin header is malformed.") from error
        # A site can point its own name at this computer, and its pages then count as the server's.
        if not (self._has_key or is_loopback(name or "")):
            raise HTTPException(403, "Call this server as localhost or 127.0.0.1, or start it with --key.")
        # Any page can post a form anywhere, but its browser then says where it came from.
        if origin.netloc.lower() != host:
            raise HTTPException(403, "Pages of other sites may not call this server.")
        if (length := headers.get("content-length", "")).isdecimal() and int(length) > MOST_BYTES:
            raise _too_large()


class _Body:
    def __init__(self, receive: Receive) -> None:
        self._receive, self._size, self._ended = receive, 0, False
        self._deadline = asyncio.get_running_loop().time() + UPLOAD_SECONDS

    async def receive(self) -> Message:
        if self._ended:
            return await self._receive()
        try:
            async with asyncio.timeout_at(self._deadline):
                message = await self._next()
        except TimeoutError:
            raise HTTPException(408, f"The request took over {UPLOAD_SECONDS} s to arrive.") from None
        self._size += len(message.get("body", b""))
        if self._size > MOST_BYTES:
            raise _too_large()
        return message

    async def discard(self) -> None:
        """Most clients read no answer until they have sent everything, and would see only a reset."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_DISCARD_SECONDS):
                while not self._ended:
                    await self._next()
        self._ended = True

    async def _next(self) -> Message:
        message = await self._receive()
        self._ended = not message.get("more_body")
        return message


def _too_large() -> HTTPException:
    return HTTPException(413, f"The request has over {MOST_BYTES // 10**6} MB. Send a smaller picture.")
