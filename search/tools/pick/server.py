"""The vote's web server, which answers only its own page.

It listens on loopback, where the machine's other users, and any site in the same browser, can send requests. So every
request needs the secret of the printed link, no other site may read or frame the page, and a request must name this
machine as its host, which a site that has pointed its own name here can't.
"""

import threading
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from json import dumps
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from jinja2 import Template

from search.output.access_key import is_the_key, key_for
from search.store.files import Store
from search.tools.pick.voting import Voting
from trainable.data.media import MEDIA_TYPES
from trainable.errors import InputError, SweepError, redact

_THIS_MACHINE = ("127.0.0.1", "localhost")
_PAGE = Path(__file__).with_name("page.html")


class VoteServer(ThreadingHTTPServer):
    """Serves one sweep's vote."""

    def __init__(self, store: Store, port: int) -> None:
        self.voting, self.lock = Voting(store), threading.Lock()
        self.secret = key_for(f"pick {self.voting.ballot.results.manifest.id}")
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(f"Port {port} can't be used ({error.strerror}). Choose another with --port.") from None

    @property
    def link(self) -> str:
        """The page's address, with its secret."""
        return f"http://127.0.0.1:{self.server_port}/{self.secret}/"


def serve_the_vote(store: Store, port: int) -> None:
    """Serves the page until Ctrl-C."""
    with VoteServer(store, port) as server:
        print(f"Vote at {server.link}")
        print("Each vote is stored at once. Ctrl-C stops this, and the same command carries on.", flush=True)
        try:
            server.serve_forever()
        finally:
            server.lock.acquire()  # so that a vote's outcome is written whole


class _Handler(BaseHTTPRequestHandler):
    """Answers, under the secret, with the page, `state`, `pictures/NAME`, `vote/TURN/SIDE` and `undo/TURN`."""

    server: VoteServer

    def do_GET(self) -> None:
        voting = self.server.voting
        match self._route():
            case [] | [""]:
                template = Template(_PAGE.read_text(encoding="utf-8"), autoescape=True)
                page = template.render(name=voting.ballot.results.manifest.name, secret=self.server.secret)
                self._send(HTTPStatus.OK, "text/html; charset=utf-8", page.encode())
            case ["state"]:
                self._send_the_state_after(voting.catch_up)
            case ["pictures", name] if name in voting.pictures:
                path = voting.pictures[name]
                self._send(HTTPStatus.OK, MEDIA_TYPES[path.suffix], path.read_bytes())
            case _:
                self._refuse()

    def do_POST(self) -> None:
        voting = self.server.voting
        match self._route():
            case ["vote", turn, "left" | "right" | "equal" as side]:
                self._send_the_state_after(partial(voting.vote, turn, side))
            case ["undo", turn]:
                self._send_the_state_after(partial(voting.undo, turn))
            case _:
                self._refuse()

    def log_message(self, format: str, *args: Any) -> None:
        """Prints nothing."""

    def _route(self) -> list[str] | None:
        """The parts of the path after the secret, or None if the request may not be answered."""
        if self.headers.get("Host", "").lower().rsplit(":", 1)[0] not in _THIS_MACHINE:
            return None
        secret, *parts = urlsplit(self.path).path.removeprefix("/").split("/")
        return parts if is_the_key(secret, self.server.secret) else None

    def _refuse(self) -> None:
        self._send(HTTPStatus.FORBIDDEN, "text/plain", b"Open the whole link that `diffsweep pick` printed.")

    def _send_the_state_after(self, step: Callable[[], None]) -> None:
        with self.server.lock:
            try:
                step()
            except (InputError, SweepError, OSError) as error:
                self._send_json(HTTPStatus.CONFLICT, {"error": redact(str(error))})
            else:
                self._send_json(HTTPStatus.OK, self.server.voting.state())

    def _send_json(self, status: HTTPStatus, content: dict[str, Any]) -> None:
        self._send(status, "application/json", dumps(content).encode())

    def _send(self, status: HTTPStatus, kind: str, content: bytes) -> None:
        own = f"'nonce-{self.server.secret}'"
        allowed = f"default-src 'self' data:; script-src {own}; style-src {own}"
        headers = {
            "Content-Type": kind,
            "Content-Length": str(len(content)),
            "Content-Security-Policy": f"{allowed}; frame-ancestors 'none'",
            "Cross-Origin-Resource-Policy": "same-origin",
            "Cross-Origin-Opener-Policy": "same-origin",
            "Referrer-Policy": "no-referrer",
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
        }
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)
