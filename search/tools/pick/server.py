"""The vote's web server, which answers only its own page.

It listens on loopback, but any site in the same browser can send requests there. So the page holds a secret that
every other request needs, no other site may read or frame the page, and a request must name this machine as its host,
which a site that has pointed its own name here can't.
"""

import secrets
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from json import dumps
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from jinja2 import Template

from search.store.files import Store
from search.tools.pick.voting import Voting
from trainable.data.media import MEDIA_TYPES
from trainable.errors import InputError, SweepError, redact

_THIS_MACHINE = ("127.0.0.1", "localhost")
_PAGE = Path(__file__).with_name("page.html")


class VoteServer(ThreadingHTTPServer):
    """Serves one sweep's vote."""

    def __init__(self, store: Store, port: int) -> None:
        self.voting, self.lock, self.secret = Voting(store), threading.Lock(), secrets.token_hex(16)
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(f"Port {port} can't be used ({error.strerror}). Choose another with --port.") from None


def serve_the_vote(store: Store, port: int) -> None:
    """Serves the page until Ctrl-C."""
    with VoteServer(store, port) as server:
        print(f"Vote at http://127.0.0.1:{server.server_port}/")
        print("Each vote is stored at once. Ctrl-C stops this, and the same command carries on.")
        try:
            server.serve_forever()
        finally:
            server.lock.acquire()  # so that a vote's outcome is written whole


class _Handler(BaseHTTPRequestHandler):
    """Answers `/`, and under the secret, `state`, `pictures/NAME`, `vote/TURN/SIDE` and `undo/TURN`."""

    server: VoteServer

    def do_GET(self) -> None:
        voting = self.server.voting
        match self._route():
            case []:
                template = Template(_PAGE.read_text(encoding="utf-8"), autoescape=True)
                page = template.render(name=voting.ballot.results.manifest.name, secret=self.server.secret)
                self._send(HTTPStatus.OK, "text/html; charset=utf-8", page.encode())
            case ["state"]:
                with self.server.lock:
                    self._send_json(HTTPStatus.OK, voting.state())
            case ["pictures", name] if name in voting.pictures:
                path = voting.pictures[name]
                self._send(HTTPStatus.OK, MEDIA_TYPES[path.suffix], path.read_bytes())
            case _:
                self._refuse()

    def do_POST(self) -> None:
        voting = self.server.voting
        with self.server.lock:
            try:
                match self._route():
                    case ["vote", turn, "left" | "right" | "equal" as side]:
                        voting.vote(turn, side)
                    case ["undo", turn]:
                        voting.undo(turn)
                    case _:
                        self._refuse()
                        return
            except (InputError, SweepError, OSError) as error:
                self._send_json(HTTPStatus.CONFLICT, {"error": redact(str(error))})
            else:
                self._send_json(HTTPStatus.OK, voting.state())

    def log_message(self, format: str, *args: Any) -> None:
        """Prints nothing."""

    def _route(self) -> list[str] | None:
        """The parts of the path after the secret: none for the page itself. None if it may not be answered."""
        if self.headers.get("Host", "").lower().rsplit(":", 1)[0] not in _THIS_MACHINE:
            return None
        first, *rest = urlsplit(self.path).path.removeprefix("/").split("/")
        if not first and not rest:
            return []
        return rest if rest and secrets.compare_digest(first.encode(), self.server.secret.encode()) else None

    def _refuse(self) -> None:
        self._send_json(HTTPStatus.FORBIDDEN, {"error": "Only the vote's own page may ask for that."})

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
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
        }
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)
