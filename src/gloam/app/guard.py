"""Keeps other sites away from the app, and the app's page away from other sites."""

import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    # Gradio needs inline scripts, and compiles its templates with eval.
    "Content-Security-Policy": "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_GRADIOS_CODE = ("/assets/", "/static/")  # all that a browser may cache


def guarded(app: ASGIApp) -> ASGIApp:
    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                if not scope["path"].startswith(_GRADIOS_CODE):
                    headers["Cache-Control"] = "no-store"
            await send(message)

        if scope["type"] == "lifespan" or _is_own(scope):
            await app(scope, receive, send_marked)
        else:
            await PlainTextResponse("gloam's app answers its own page only.", 403)(scope, receive, send)

    return answer


def _is_own(scope: Scope) -> bool:
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    # Another site can point its own name at 127.0.0.1. Any port will do, for a tunnel's sake.
    if not re.fullmatch(r"(127\.0\.0\.1|localhost)(:\d+)?", host):
        return False
    follows_link = (scope.get("method"), scope["path"], headers.get("sec-fetch-dest")) == (
        "GET",
        "/",
        "document",
    )
    from_page = headers.get("sec-fetch-site", "none") in ("same-origin", "none")
    return headers.get("origin") in (None, f"http://{host}") and (from_page or follows_link)
