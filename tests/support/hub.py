"""A stand-in for the Hugging Face Hub on loopback, which can be slow, cut off, gated or gone."""

import hashlib
import http.server
import json
import re
import threading
import time
from urllib.parse import unquote, urlsplit

import hf_xet

COMMIT = "c" * 40
_PIECES = 8
_XET_CHUNK = 2**16


class Hub(http.server.ThreadingHTTPServer):
    """Serves each folder under its repository's name."""

    def __init__(self, repositories):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repositories = repositories
        self.requests, self.sent = [], []  # every path asked for, and the files that went out whole
        self.seconds_a_file = 0  # of weights
        self.cut_off = self.gated = None  # expressions, for the files that break off and that need a licence
        self.xet_files, self.xet_faults = None, []  # by hash, if weights go by Xet; and what its next answers do wrong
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
        if path.startswith("/xet/"):
            return self._as_xet(*path.split("/")[-2:])
        asked = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)/(resolve|tree)/[^/]+/?(.*)", path)
        if not asked or asked[1] not in hub.repositories:
            return self._answer(401, {"X-Error-Code": "RepoNotFound"})
        folder, name = hub.repositories[asked[1]], asked[3]
        if asked[2] == "tree":
            files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
            entries = [
                {"type": "file", "path": path, "size": file.stat().st_size, "oid": _tag(file)}
                for path, file in files.items()
            ]
            return self._answer(200, {}, json.dumps(entries).encode())
        if hub.gated and re.search(hub.gated, name):
            return self._answer(403, {"X-Error-Code": "GatedRepo"})
        if not (folder / name).is_file():
            return self._answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{_tag(folder / name)}"'}
        if hub.xet_files is not None and name.endswith(".safetensors"):
            xet_hash = hf_xet.hash_files([str(folder / name)])[0].hash
            hub.xet_files[xet_hash] = (folder / name).read_bytes()
            headers |= {"X-Xet-Hash": xet_hash, "X-Xet-Refresh-Route": f"{hub.endpoint}/xet/token/{xet_hash}"}
        return self._answer(200, headers, (folder / name).read_bytes(), name)

    do_HEAD = do_GET

    def _as_xet(self, kind, xet_hash):
        """Each file is one xorb, of chunks that aren't compressed."""
        hub = self.server
        if kind == "token":
            token = {"X-Xet-Access-Token": "none", "X-Xet-Token-Expiration": int(time.time()) + 3600}
            return self._answer(200, token | {"X-Xet-Cas-Url": f"{hub.endpoint}/xet"})
        if "/v2/" in self.path:
            return self._answer(404, {})
        content = hub.xet_files[xet_hash]
        chunks = [content[start : start + _XET_CHUNK] for start in range(0, len(content), _XET_CHUNK)]
        xorb = b"".join((b"\0" + len(chunk).to_bytes(3, "little")) * 2 + chunk for chunk in chunks)
        if kind == "reconstructions":
            every = {"start": 0, "end": len(chunks)}
            source = {"url": f"{hub.endpoint}/xet/xorb/{xet_hash}", "url_range": {"start": 0, "end": len(xorb) - 1}}
            plan = {"terms": [{"hash": xet_hash, "unpacked_length": len(content), "range": every}]}
            plan |= {"offset_into_first_range": 0, "fetch_info": {xet_hash: [source | {"range": every}]}}
            is_past_the_end = not self.headers.get("Range", "bytes=0-").startswith("bytes=0-")
            return self._answer(416, {}) if is_past_the_end else self._answer(200, {}, json.dumps(plan).encode())
        fault = hub.xet_faults.pop() if hub.xet_faults else None
        self.send_response(503 if fault == "busy" else 206)
        self.send_header("Content-Length", str(len(xorb)))
        self.end_headers()
        return self.wfile.write(xorb[: len(xorb) // 2] if fault else xorb)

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
