"""A stand-in for the Hugging Face Hub on loopback, which can be slow, cut off, gated or gone."""

import hashlib
import http.server
import json
import re
import threading
import time
from urllib.parse import unquote, urlsplit

COMMIT = "c" * 40
_PIECES = 8


class Hub(http.server.ThreadingHTTPServer):
    """Serves each folder under its repository's name."""

    def __init__(self, repositories):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repositories = repositories
        self.requests, self.sent = [], []  # every path asked for, and the files that went out whole
        self.seconds_a_file = 0  # of weights
        self.cut_off = self.gated = None  # expressions, for the files that break off and that need a licence
        self.endpoint = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def environment(self, home):
        return {"HF_ENDPOINT": self.endpoint, "HF_HOME": str(home), "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_XET": "1"}


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        asked = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)/(resolve|tree)/[^/]+/?(.*)", path)
        if not asked or asked[1] not in hub.repositories:
            return self._answer(401, {"X-Error-Code": "RepoNotFound"})
        folder, name = hub.repositories[asked[1]], asked[3]
        if asked[2] == "tree":
            files = (file for file in folder.rglob("*") if file.is_file())
            entries = [
                {"type": "file", "path": str(file.relative_to(folder)), "size": file.stat().st_size, "oid": _tag(file)}
                for file in files
            ]
            return self._answer(200, {}, json.dumps(entries).encode())
        if hub.gated and re.search(hub.gated, name):
            return self._answer(403, {"X-Error-Code": "GatedRepo"})
        if not (folder / name).is_file():
            return self._answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{_tag(folder / name)}"'}
        return self._answer(200, headers, (folder / name).read_bytes(), name)

    do_HEAD = do_GET

    def _answer(self, status, headers, body=b"", name=""):
        hub = self.server
        self.send_response(status)
        for header, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(header, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        for piece in range(_PIECES):
            if piece and name and hub.cut_off and re.search(hub.cut_off, name):
                return
            time.sleep(hub.seconds_a_file / _PIECES if name.endswith(".safetensors") else 0)
            self.wfile.write(body[piece * len(body) // _PIECES : (piece + 1) * len(body) // _PIECES])
        hub.sent += [name] if name else []

    def log_message(self, *_):
        pass


def _tag(file):
    return hashlib.sha1(file.read_bytes()).hexdigest()
