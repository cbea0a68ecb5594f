import threading
from contextlib import contextmanager

import pytest

from search.store.files import Store
from search.tools.pick.server import VoteServer
from tests.support.rankings import by_change, write_checkpoints


@pytest.fixture
def ranking(sweep_file, cli, tmp_path, monkeypatch):
    """The folder of three ranked files, of which the judge prefers the last."""
    write_checkpoints(tmp_path / "out", 3)
    cli("rank", by_change(sweep_file, tmp_path, monkeypatch, data={"prompt": "a <i>toy"}), "out")
    return tmp_path / "results" / "sweep"


@pytest.fixture
def serving():
    @contextmanager
    def serve(folder, port=0):
        with VoteServer(Store(folder), port) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield server
            finally:
                server.shutdown()

    return serve
