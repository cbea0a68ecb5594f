"""Closing MLflow's server to the machine's other users, who could read the photos and change the runs."""

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from search.output.access_key import is_the_key


class KeyCheck:
    """Answers only a browser that has opened a link with the key. Such a link leaves the key in a cookie."""

    def __init__(self, server: ASGIApp, key: str, port: int) -> None:
        self.server, self.key = server, key
        self.cookie = f"diffsweep-{port}"  # a browser shares one host's cookies between its ports

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self.server if scope["type"] == "lifespan" else self._who_answers(HTTPConnection(scope))
        await answer(scope, receive, send)

    def _who_answers(self, request: HTTPConnection) -> ASGIApp:
        if is_the_key(request.query_params.get("key", ""), self.key):
            without_the_key = RedirectResponse(request.url.remove_query_params("key"))
            without_the_key.set_cookie(self.cookie, self.key, httponly=True, samesite="lax")
            return without_the_key
        if is_the_key(request.cookies.get(self.cookie, ""), self.key):
            return self.server
        return PlainTextResponse("Open the whole link that `diffsweep ui` printed, with its key.", status_code=403)
