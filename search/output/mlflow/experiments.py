"""Which MLflow experiment a sweep's runs go into."""

import os
from itertools import count
from typing import TYPE_CHECKING

from search.store.results import Results
from trainable.formats.files import digest

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment

SWEEP_ID = "sweep_id"  # a tag of each run, and in the embedded store, of the experiment
MIRRORED_TAG = "mlflow.diffsweep.mirrored"  # the `state_of` the sweep that the experiment was last brought up to


def experiment_name(sweep: str, uri: str | None) -> str:
    """A sweep's experiment has its name. On Databricks that is a path in the workspace, whose folder must exist."""
    if not (uri or "").startswith("databricks"):
        return sweep
    return f"{os.environ.get('DIFFSWEEP_DATABRICKS_FOLDER', '/Shared').rstrip('/')}/{sweep}"


def state_of(results: Results) -> str:
    """A digest of all that MLflow is sent of a sweep."""
    records = [record.model_dump_json() for _, record in sorted(results.records.items())]
    return digest(records, results.votes.model_dump_json(), results.manifest.final_round)


def experiment_named(client: "MlflowClient", name: str, artifacts: str | None) -> str:
    """The id of the experiment with this name, which is made or restored if need be."""
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        return client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})
    if experiment.lifecycle_stage == "deleted":  # its name stays taken
        client.restore_experiment(experiment.experiment_id)
    return str(experiment.experiment_id)


def find_own_experiment(client: "MlflowClient", results: Results) -> "Experiment | None":
    """The embedded store's experiment that is marked as this very sweep's, even if its user has deleted it."""
    from mlflow.entities import ViewType  # slow to import

    found = client.search_experiments(ViewType.ALL, filter_string=f"tags.{SWEEP_ID} = '{results.manifest.id}'")
    return found[0] if found else None


def own_experiment(client: "MlflowClient", results: Results, artifacts: str) -> str:
    """The id of an experiment in the embedded store that holds this sweep alone.

    A deleted sweep of the same name keeps its runs, in an experiment that is renamed.
    """
    found = find_own_experiment(client, results)
    if found:
        return experiment_named(client, found.name, artifacts)
    name, sweep_id = results.manifest.name, results.manifest.id
    experiment = experiment_named(client, name, artifacts)
    has_own_runs = client.search_runs([experiment], f"tags.{SWEEP_ID} = '{sweep_id}'", max_results=1)
    if not has_own_runs and client.search_runs([experiment], f"tags.{SWEEP_ID} != '{sweep_id}'", max_results=1):
        names = (f"{name} (earlier {number})" for number in count(1))
        free_name = next(each for each in names if client.get_experiment_by_name(each) is None)
        client.rename_experiment(experiment, free_name)
        experiment = experiment_named(client, name, artifacts)
    client.set_experiment_tag(experiment, SWEEP_ID, sweep_id)
    return experiment
