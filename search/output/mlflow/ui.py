"""`ui`: MLflow's server on the embedded store."""

import json
import os
import socket
import warnings
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from jinja2 import Template

from search.output.mlflow.contents import VIEW_TAG, is_served
from search.output.mlflow.embedded import DATABASE, artifacts_uri, open_embedded
from search.output.mlflow.internals import browser_key_of_the_view
from search.output.mlflow.tracker import Tracker
from search.output.trials_csv import TrialTable
from search.store.bucket_store import store_at
from search.store.files import Store
from search.store.locations import roots_to_read, sweeps_in
from search.store.results import Results
from search.sweep_file.space import shown
from search.verdict.decision import decide
from trainable.errors import InputError, redact
from trainable.formats.buckets import address_of

if TYPE_CHECKING:
    from mlflow import MlflowClient

_MOST_LINKS = 20
# The assistant's panel would cover the searched keys, and a link back from a run would lead to the GenAI pages.
_BROWSER_SETTINGS = {
    "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": True,
    "mlflow.assistant.panelOpen_v1": False,
    "mlflow.workflowType_v1": "machine_learning",
}
_VIEW_PAGE = """<script>
const key = {{ key | tojson }};
localStorage.setItem(key, JSON.stringify({...JSON.parse(localStorage.getItem(key)), ...{{ view | tojson }}}));
for (const [name, value] of Object.entries({{ settings | tojson }})) localStorage.setItem(name, JSON.stringify(value));
location.replace({{ address | tojson }});
</script>"""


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
    for each in latest:
        if VIEW_TAG in each.tags:
            print(f"  {each.name}: http://127.0.0.1:{port}/sweep/{each.experiment_id}")
    for root in stores[1:]:
        print(f"For the sweeps in {root}, add --results {root}")
    _serve(client, artifacts_uri((stores or roots)[0]), port)


def with_every_sweep(root: Path) -> "MlflowClient":
    """A store that was damaged, or left behind when a sweep's folder was copied, is filled from the records.

    So is that of a bucket, since each machine has its own.
    """
    root.mkdir(parents=True, exist_ok=True)
    client, is_mirror = open_embedded(root, print), bool(address_of(root))
    for store in map(store_at, sorted(sweeps_in(root))):
        try:
            results = Results.look_at(store)
        except InputError as error:
            print(f"Warning: {error}")
            continue
        is_missing = client.get_experiment_by_name(results.manifest.name) is None
        if (is_missing or is_mirror) and not Store(store.folder).has_driver():  # a driver on this machine keeps it up
            print(f"Adding {results.manifest.name} to MLflow, from its records.")
            status = "FINISHED" if results.is_over else "KILLED"
            Tracker(results, (lambda *_: None) if is_mirror else TrialTable(results).set_run_id, print).close(
                status, decide(results)
            )
    return client


def _last_written(root: Path) -> float:
    return max((path.stat().st_mtime for path in root.glob("*")), default=0)


def _serve(client: "MlflowClient", artifacts: str, port: int) -> None:
    import uvicorn
    from mlflow.server.constants import ARTIFACT_ROOT_ENV_VAR, BACKEND_STORE_URI_ENV_VAR

    os.environ.update({BACKEND_STORE_URI_ENV_VAR: client.tracking_uri, ARTIFACT_ROOT_ENV_VAR: artifacts})
    with warnings.catch_warnings(action="ignore"):
        from mlflow.server import app
        from mlflow.server.fastapi_app import app as server

        with suppress(ImportError):  # or the page's first requests race to import it, and one fails
            import_module("mlflow.server.auth")

    @app.route("/sweep/<int:experiment>")
    def open_view(experiment: int) -> tuple[str, int]:
        return sweep_page(client, experiment)

    uvicorn.run(server, host="127.0.0.1", port=port, log_level="warning")


def sweep_page(client: "MlflowClient", experiment: int) -> tuple[str, int]:
    """The page behind a sweep's link, and its HTTP status."""
    from mlflow.exceptions import MlflowException

    try:
        view = client.get_experiment(str(experiment)).tags[VIEW_TAG]
    except (MlflowException, KeyError):
        return f'There is no sweep {experiment} here. <a href="/#/experiments">These are the sweeps.</a>', 404
    return view_page(experiment, json.loads(view)), 200


def view_page(experiment: int, view: dict[str, Any]) -> str:
    """Makes a sweep's view the browser's own, and opens it. MLflow forgets a shared view's columns on a reload."""
    facets = {key: shown(view[key]) for key in ("searchFilter", "orderByKey", "orderByAsc")}
    address = (
        f"/#/experiments/{experiment}/runs?{urlencode(facets | {'workflowType': 'machine_learning'}, quote_via=quote)}"
    )
    key = browser_key_of_the_view(experiment)
    return Template(_VIEW_PAGE).render(key=key, view=view, address=address, settings=_BROWSER_SETTINGS)
