"""`ui`: MLflow's server on the embedded store."""

import os
import socket
import sys
from pathlib import Path

from search.output.mlflow.tracker import embedded_uri
from search.store.locations import roots_to_read
from trainable.errors import InputError, redact

_MOST_LINKS = 20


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
    store = uri or embedded_uri(stores[0])
    print(
        f"MLflow will serve {redact(uri) or stores[0]} in a few seconds. Ctrl-C stops it.",
        *_links(store, port),
        sep="\n",
    )
    print(*(f"For the sweeps in {root}, add --results {root}\n" for root in stores[1:]), end="", flush=True)
    # The store goes by variable, since other users can read a command line and it may hold a password.
    settings = {
        "MLFLOW_BACKEND_STORE_URI": store,
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "PYTHONWARNINGS": "ignore",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_LOGGING_LEVEL": "CRITICAL",  # it logs an error for each picture that it shows from a folder
    }
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--uvicorn-opts", "--log-level warning"]
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "server", *options], os.environ | settings)


def _links(store: str, port: int) -> list[str]:
    """The UI's front page opens on its tools for language models, so each sweep gets a link to its trials."""
    from mlflow import MlflowClient

    from search.output.mlflow.mirror import VIEW, VIEW_TAG

    query = f"workflowType=machine_learning&viewStateShareKey={VIEW}"
    latest = MlflowClient(store).search_experiments(max_results=_MOST_LINKS, order_by=["last_update_time DESC"])
    return [
        f"  {each.name}: http://127.0.0.1:{port}/#/experiments/{each.experiment_id}/runs?{query}"
        for each in latest
        if VIEW_TAG in each.tags
    ]
