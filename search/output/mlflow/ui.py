"""`ui`: MLflow's server on the embedded store."""

import json
import os
import socket
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from search.output.access_key import key_for
from search.output.mlflow.contents import is_served
from search.output.mlflow.embedded import DATABASE, artifacts_uri, open_embedded
from search.output.mlflow.experiments import MIRRORED_TAG, find_own_experiment, state_of
from search.output.mlflow.internals import keep_the_login_app_out
from search.output.mlflow.tracker import Tracker
from search.output.mlflow.view import VIEW_TAG, view_page
from search.output.trials_csv import TrialTable
from search.store.bucket_store import store_at
from search.store.files import Store
from search.store.locations import roots_to_read, sweeps_in
from search.store.results import Results
from search.verdict.decision import decide
from trainable.errors import InputError, redact
from trainable.formats.buckets import address_of

if TYPE_CHECKING:
    from mlflow import MlflowClient

_MOST_LINKS = 20


def serve_ui(results: Path | None, port: int) -> None:
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    if is_served(uri):
        print(f"The runs are on the server that MLFLOW_TRACKING_URI names: {redact(uri)}")
        return
    roots = roots_to_read(results)
    stores = sorted(
        (root for root in roots if (root / DATABASE).exists() or sweeps_in(root)), key=_last_written, reverse=True
    )
    if not uri and not stores:
        raise InputError(f"There is no sweep in {' or '.join(map(str, roots))}. Run one first, or give --results.")
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError as error:
            raise InputError(f"Port {port} can't be used ({error.strerror}). Choose another with --port.") from None
    # MLflow reads these as it is imported. Its error log has a line for each picture that it shows from a folder.
    os.environ.update(MLFLOW_ENABLE_AI_GATEWAY="false", MLFLOW_LOGGING_LEVEL="CRITICAL")
    from mlflow import MlflowClient

    client = MlflowClient(uri) if uri else with_every_sweep(stores[0])
    latest = client.search_experiments(max_results=_MOST_LINKS, order_by=["last_update_time DESC"])
    print(f"MLflow will serve {redact(uri) or stores[0]} in a few seconds. Ctrl-C stops it.")
    key = key_for("ui")
    for each in latest:
        if VIEW_TAG in each.tags:
            print(f"  {each.name}: http://127.0.0.1:{port}/sweep/{each.experiment_id}?key={key}")
    print(f"All of them: http://127.0.0.1:{port}/?key={key}", flush=True)
    for root in stores[1:]:
        print(f"For the sweeps in {root}, add --results {root}")
    _serve(client, artifacts_uri((stores or roots)[0]), port, key)


def with_every_sweep(root: Path) -> "MlflowClient":
    """Opens the embedded store, once it has been brought up to each sweep's records.

    It may lack a sweep or be behind one, if it was damaged, a folder was copied here, or the results are in a bucket.
    """
    root.mkdir(parents=True, exist_ok=True)
    client = open_embedded(root, print)
    for store in map(store_at, sorted(sweeps_in(root))):
        try:
            results = Results.look_at(store)
        except InputError as error:
            print(f"Warning: {error}")
            continue
        if _is_behind(client, results):
            print(f"Bringing {results.manifest.name} up to date in MLflow, from its records.")
            # A bucket's table holds the ids of another machine's runs.
            set_run_id = (lambda *_: None) if address_of(root) else TrialTable(results).set_run_id
            Tracker(results, set_run_id, print).close("FINISHED" if results.is_over else "KILLED", decide(results))
    return client


def _is_behind(client: "MlflowClient", results: Results) -> bool:
    """Whether MLflow doesn't show a folder as it is, and nothing else will see to that."""
    folder, name = results.folder, results.manifest.name
    is_a_backup = folder.name != name and folder.with_name(name).exists()
    if is_a_backup or Store(folder).has_driver():  # a driver on this machine keeps it up
        return False
    experiment = find_own_experiment(client, results)
    return experiment is None or experiment.tags.get(MIRRORED_TAG) != state_of(results)


def _last_written(root: Path) -> float:
    return max((path.stat().st_mtime for path in root.glob("*")), default=0)


def _serve(client: "MlflowClient", artifacts: str, port: int, key: str) -> None:
    import uvicorn
    from mlflow.server.constants import ARTIFACT_ROOT_ENV_VAR, BACKEND_STORE_URI_ENV_VAR

    from search.output.mlflow.key_check import KeyCheck

    os.environ.update({BACKEND_STORE_URI_ENV_VAR: client.tracking_uri, ARTIFACT_ROOT_ENV_VAR: artifacts})
    keep_the_login_app_out()
    with warnings.catch_warnings(action="ignore"):
        from mlflow.server import app
        from mlflow.server.fastapi_app import app as server

    @app.route("/sweep/<int:experiment>")
    def open_view(experiment: int) -> tuple[str, int]:
        return sweep_page(client, experiment)

    uvicorn.run(KeyCheck(server, key, port), host="127.0.0.1", port=port, log_level="warning")


def sweep_page(client: "MlflowClient", experiment: int) -> tuple[str, int]:
    """The page behind a sweep's link, and its HTTP status."""
    from mlflow.exceptions import MlflowException

    try:
        view = client.get_experiment(str(experiment)).tags[VIEW_TAG]
    except (MlflowException, KeyError):
        return f'There is no sweep {experiment} here. <a href="/#/experiments">These are the sweeps.</a>', 404
    return view_page(experiment, json.loads(view)), 200
