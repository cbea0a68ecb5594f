"""A sweep's records as MLflow runs. Each call sends only what MLflow lacks, so any of them may be repeated."""

import json
import math
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag, ViewType
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID, MLFLOW_RUN_NOTE, MLFLOW_SOURCE_NAME
from PIL import Image

from search.config.space import extremes, shown
from search.output.best import recipe_file
from search.output.export import export_weights
from search.output.findings import headline
from search.store.files import BASE, BEST_RECIPE, REPORT, TABLE
from search.store.records import Record, Results
from search.strategy.verdict import Verdict
from trainable.formats.files import digest
from trainable.messages import UNFINISHED, Inspection

VIEW = "leaderboard"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"

_RUN_STATUS = {"running": "RUNNING", "completed": "FINISHED", "pruned": "KILLED", "interrupted": "KILLED"}
_LONGEST_VALUE = 5000  # MLflow's limit is 6,000 for a param and 8,000 for a tag
_PICTURE_SIDE = 512


class Mirror:
    def __init__(self, results: Results, server_uri: str | None, embedded_uri: str) -> None:
        self.results, manifest, root = results, results.manifest, results.folder.parent
        with FileLock(root / ".mlflow.lock"):  # processes that create one SQLite store at once crash
            self.client = MlflowClient(server_uri or embedded_uri)
            # Without a server, MLflow would put artifacts under the current folder, which a job loses.
            served = server_uri and server_uri.startswith(("http", "databricks"))
            self.experiment = self._experiment(manifest.name, None if served else (root / "mlflow-artifacts").as_uri())
        self.client.set_experiment_tag(self.experiment, VIEW_TAG, _saved_view(results))
        runs = {}
        for run in list(self._existing_runs()):
            runs[run.data.tags.get("trial")] = run.info.run_id
            if run.info.lifecycle_stage == "deleted":  # it would refuse updates, and a new one would be a second
                self.client.restore_run(run.info.run_id)
        self.parent = runs.pop(None, None) or self._create(manifest.name, {})
        self.children: dict[str | None, str] = runs
        self.client.update_run(self.parent, status="RUNNING")
        facts = {"model": manifest.model_name, "family": manifest.family, "data_fingerprint": manifest.data_fingerprint}
        self._tag(
            self.parent, facts | {f"version.{library}": version for library, version in manifest.versions.items()}
        )
        self.client.log_text(self.parent, manifest.source, "sweep.yaml")

    def sync(self, record: Record) -> str:
        """Brings a trial's run up to its record, and returns the run's id."""
        client, trial = self.client, str(record.trial)
        if trial not in self.children:
            self.children[trial] = self._create(run_name(record), {"trial": trial, MLFLOW_PARENT_RUN_ID: self.parent})
        run = client.get_run(run_id := self.children[trial])
        tags = {
            "status": record.status,
            "reason": record.reason,
            "images_seen": str(record.images_seen),
            "inspected": self._inspection_mark(record.inspection),
        }
        if record.repeat_of is not None:
            tags["repeat_of"] = str(record.repeat_of)
        # Only the keys that tell runs apart: the UI prints every param above each picture. recipe.yaml has the rest.
        values = record.recipe.essentials(also=extremes(self.results.manifest.search_space))
        params = [
            Param(key, shown(value)[:_LONGEST_VALUE]) for key, value in values.items() if key not in run.data.params
        ]
        status = _RUN_STATUS.get(record.status, "FAILED")
        if tags.items() <= run.data.tags.items() and run.info.status == status and not params:
            return run_id

        latest = {metric.key: metric.step for metric in run.data.to_proto().metrics}
        metrics = [metric for metric in _metrics(record) if metric.step > latest.get(metric.key, -1)]
        # A finalist's strength is chosen after its end. MLflow shows the value with the highest step.
        metrics += [
            Metric(name, value, int(time.time() * 1000), latest[name] + 1)
            for name, value in record.picture_measures.items()
            if value is not None and latest.get(name, -1) >= record.images_seen and run.data.metrics[name] != value
        ]
        for name in ("score", "quality") if status == "FAILED" else ():  # after its budget was raised
            if not math.isnan(run.data.metrics.get(name, math.nan)):  # a metric can't be taken back
                metrics.append(Metric(name, math.nan, int(time.time() * 1000), record.images_seen))
        client.log_batch(run_id, metrics, params, synchronous=True)
        if status == "RUNNING":
            client.update_run(run_id, status=status)
        elif status != run.info.status or run.data.tags.get("status") != record.status:
            client.set_terminated(run_id, status)
        if record.status not in UNFINISHED:
            self._log_recipe_and_adapter(run_id, record)
        if record.inspection and run.data.tags.get("inspected") != tags["inspected"]:
            self._log_samples(run_id, record.folder)
        self._tag(run_id, tags)  # last, since they mark the run as up to date
        return run_id

    def finish(self, status: str, verdict: Verdict) -> None:
        results = self.results
        known = self.client.get_run(self.parent).data.tags
        if status != "KILLED":
            winner = str(verdict.winner.first.trial) if verdict.winner else "none"
            for trial, is_winner in ((known.get("winner"), "false"), (winner, "true")):
                if trial in self.children:
                    self._tag(self.children[trial], {"winner": is_winner})
            mark = self._inspection_mark(results.manifest.base_inspection)
            if results.manifest.base_inspection and known.get("inspected") != mark:
                self._log_samples(self.parent, BASE)
            self._tag(
                self.parent,
                {
                    "winner": winner,
                    "inspected": mark,
                    MLFLOW_RUN_NOTE: f"```\n{headline(results, verdict)}\n```",
                },
            )
            for name in (REPORT, TABLE, BEST_RECIPE):
                if results.store.exists(name):
                    self.client.log_artifact(self.parent, str(results.store.path(name)))
        self.client.set_terminated(self.parent, status)

    def _experiment(self, name: str, artifacts: str | None) -> str:
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            return self.client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})
        if experiment.lifecycle_stage == "deleted":  # its name stays taken
            self.client.restore_experiment(experiment.experiment_id)
        return str(experiment.experiment_id)

    def _existing_runs(self) -> Iterator[Run]:
        token = None
        while True:
            page = self.client.search_runs(
                [self.experiment], f"tags.sweep_id = '{self.results.manifest.id}'", ViewType.ALL, page_token=token
            )
            yield from page
            if not (token := page.token):
                return

    def _create(self, name: str, tags: dict[str, str]) -> str:
        tags = tags | {"sweep_id": self.results.manifest.id, MLFLOW_SOURCE_NAME: "diffsweep"}
        return str(self.client.create_run(self.experiment, run_name=name, tags=tags).info.run_id)

    def _tag(self, run_id: str, tags: dict[str, str]) -> None:
        self.client.log_batch(
            run_id, tags=[RunTag(key, value[:_LONGEST_VALUE]) for key, value in tags.items()], synchronous=True
        )

    def _inspection_mark(self, inspection: Inspection | None) -> str:
        """It changes when the samples are drawn anew."""
        return digest(self.results.manifest.settings["samples"])[:8] if inspection else "no"

    def _log_recipe_and_adapter(self, run_id: str, record: Record) -> None:
        recipe = recipe_file(self.results, record, f"{self.results.manifest.name}-{record.trial}")
        self.client.log_text(run_id, recipe, "recipe.yaml")
        if self.results.store.exists(record.weights) and not record.recipe.method_spec.whole_model:
            with tempfile.TemporaryDirectory() as scratch:
                adapter = Path(scratch, record.recipe.method_spec.weights_file)
                export_weights(self.results, record, "diffusers", adapter)
                self.client.log_artifact(run_id, str(adapter))

    def _log_samples(self, run_id: str, folder: str) -> None:
        """As one sheet, under one key and step in every run, which is what the UI's image grid lines up."""
        if not (paths := self.results.samples(folder)):
            return
        columns = math.ceil(math.sqrt(len(paths)))  # the UI's cells are square
        sheet = Image.new("RGB", (columns * _PICTURE_SIDE, math.ceil(len(paths) / columns) * _PICTURE_SIDE), "white")
        for index, path in enumerate(paths):
            with Image.open(path) as picture:
                resampling = Image.Resampling.NEAREST if picture.width < _PICTURE_SIDE else Image.Resampling.LANCZOS
                corner = index % columns * _PICTURE_SIDE, index // columns * _PICTURE_SIDE
                sheet.paste(picture.resize((_PICTURE_SIDE, _PICTURE_SIDE), resampling), corner)
        self.client.log_image(run_id, sheet, key="samples", step=0, synchronous=True)


def _saved_view(results: Results) -> str:
    """What the UI's share button would store: the trials without their parent, best first, with the searched keys."""
    deciding = "metrics.`quality`" if results.by_pictures else "metrics.`score`"
    columns = [
        *[deciding] * results.by_pictures,
        "metrics.`score`",
        "metrics.`seconds`",
        "tags.`status`",
        "tags.`winner`",
    ]
    columns += [f"params.`{key}`" for key in extremes(results.manifest.search_space)]
    order = {"orderByKey": deciding, "orderByAsc": not results.by_pictures}
    return json.dumps({"searchFilter": "tags.trial LIKE '%'", "selectedColumns": columns, **order})


def run_name(record: Record) -> str:
    recipe = record.recipe
    rank = f" r{recipe.lora_rank}" if recipe.has_rank else ""
    repeat = f" (repeat of {record.repeat_of})" if record.repeat_of is not None else ""
    role = " (baseline)" if record.trial == 0 else repeat
    return f"{record.trial:02} lr {recipe.learning_rate:.2g} b{recipe.batch_size}{rank}{role}"


def _metrics(record: Record) -> list[Metric]:
    points = [
        (name, getattr(point, name), point.images)
        for point in record.curve
        for name in ("train_loss", "grad_norm", "learning_rate")
    ]
    for evaluation in record.evaluations:
        points += [
            ("val_score", evaluation.score, evaluation.images),
            ("val_loss", evaluation.val_loss, evaluation.images),
        ]
        points += [("val_quality", evaluation.quality.mean, evaluation.images)] if evaluation.quality else []
    if record.status not in UNFINISHED:
        # MLflow sorts by a metric's last value, so the result is a metric of its own. A diverged trial has none.
        final = {"score": record.score, "seconds": record.seconds} | record.picture_measures
        final |= record.inspection.model_dump(include={"drift", "copying"}) if record.inspection else {}
        points += [(name, value, record.images_seen) for name, value in final.items() if value is not None]
    now = int(time.time() * 1000)
    return [Metric(name, value, now, images) for name, value, images in points]
