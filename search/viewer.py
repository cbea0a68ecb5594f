"""`ui`: MLflow's server on the embedded store."""

import os
import socket
import sys
from pathlib import Path

from search.places import roots_to_read
from search.tracking import embedded_uri
from trainable.errors import InputError, redact


def serve_ui(results: Path | None, port: int) -> None:
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    if uri.startswith(("http", "databricks")):
        print(f"The runs are on the server that MLFLOW_TRACKING_URI names: {redact(uri)}")
        return
    roots = roots_to_read(results)
    stores = sorted(
        (root for root in roots if (root / "mlflow.db").exists()),
        key=lambda root: -(root / "mlflow.db").stat().st_mtime,
    )
    if not uri and not stores:
        raise InputError(
            f"There is no mlflow.db in {' or '.join(map(str, roots))}. Run a sweep first, or give --results."
        )
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError as error:
            raise InputError(f"Port {port} can't be used ({error.strerror}). Choose another with --port.") from None
    others = "".join(f"\nFor those in {root}, add --results {root}" for root in stores[1:])
    print(
        f"The runs in {redact(uri) or stores[0]} will be at http://127.0.0.1:{port} in a few seconds. "
        f"Ctrl-C stops it.{others}",
        flush=True,
    )
    # The store goes by variable, since other users can read a command line and it may hold a password.
    settings = {
        "MLFLOW_BACKEND_STORE_URI": uri or embedded_uri(stores[0]),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_LOGGING_LEVEL": "ERROR",
    }
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--uvicorn-opts", "--log-level warning"]
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "server", *options], os.environ | settings)
