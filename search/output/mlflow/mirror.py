"""A sweep's records as MLflow runs. Each call sends only what MLflow lacks, so any of them may be repeated."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag, ViewType
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID, MLFLOW_RUN_NAME, MLFLOW_RUN_NOTE, MLFLOW_SOURCE_NAME

from search.output.best import recipe_file
from search.output.ending import still_to_come
from search.output.export import export_weights
from search.output.mlflow.contact_sheet import contact_sheet, numbered, save_moving_sheet
from search.output.mlflow.contents import (
    curves,
    is_served,
    outcomes,
    params_of,
    run_colour,
    run_name,
    standings,
    trial_note,
    verdict_note,
)
from search.output.mlflow.embedded import artifacts_uri, open_embedded
from search.output.mlflow.experiments import (
    MIRRORED_TAG,
    SWEEP_ID,
    experiment_name,
    experiment_named,
    own_experiment,
    state_of,
)
from search.output.mlflow.view import VIEW_TAG, saved_view
from search.output.report.photo_sheet import without_the_photos
from search.output.wording import roles
from search.store.files import BEST_RECIPE, BEST_SOURCE, REPORT, TABLE
from search.store.records import Record
from search.store.results import Results
from search.sweep_file.space import extremes, shown
from search.verdict.decision import Verdict
from trainable.errors import redact
from trainable.formats.files import digest
from trainable.messages import UNFINISHED, Judgement

_RUN_STATUS = {"running": "RUNNING", "completed": "FINISHED", "pruned": "KILLED", "interrupted": "KILLED"}
_LONGEST_VALUE = 5000  # MLflow's limit is 6,000 for a param and 8,000 for a tag
_COLOUR_TAG = "mlflow.runColor"
_JUDGEMENT_TAG = "mlflow.diffsweep.judgement"  # the UI hides tags of this prefix


class Mirror:
    """One sweep's parent run and child runs in MLflow."""

    def __init__(self, results: Results, server_uri: str | None, say: Callable[[str], None]) -> None:
        self.results, manifest, root = results, results.manifest, results.folder.parent
        self.client = MlflowClient(server_uri) if server_uri else open_embedded(root, say)
        self.is_shared = bool(server_uri)
        if server_uri:
            # Given only a database, MLflow would put artifacts under the current folder, which a job loses.
            artifacts = None if is_served(server_uri) else artifacts_uri(root)
            self.experiment = experiment_named(self.client, experiment_name(manifest.name, server_uri), artifacts)
        else:
            self.experiment = own_experiment(self.client, results, artifacts_uri(root))
        self.client.set_experiment_tag(self.experiment, VIEW_TAG, saved_view(results))
        runs = {}
        for run in list(self._existing_runs()):
            if run.info.lifecycle_stage == "deleted":  # it would refuse updates, and a new one would be a second
                self.client.restore_run(run.info.run_id)
            if self._has_its_record(run):
                runs[run.data.tags.get("trial")] = run.info.run_id
            else:
                self._tag(run.info.run_id, {SWEEP_ID: "none"})
                self.client.delete_run(run.info.run_id)
        self.parent = runs.pop(None, None) or self._create(manifest.name, {})
        self.children: dict[str | None, str] = runs
        self.client.update_run(self.parent, status="RUNNING")
        facts = {"model": manifest.model_name, "family": manifest.family, "data_fingerprint": manifest.data_fingerprint}
        self._tag(
            self.parent, facts | {f"version.{library}": version for library, version in manifest.versions.items()}
        )

    def sync(self, record: Record) -> str:
        """Brings a trial's run up to its record, and returns the run's id."""
        client, trial = self.client, str(record.trial)
        if trial not in self.children:
            self.children[trial] = self._create(
                run_name(self.results, record, None), {"trial": trial, MLFLOW_PARENT_RUN_ID: self.parent}
            )
        run = client.get_run(run_id := self.children[trial])
        tags = {
            "status": record.status,
            "reason": record.reason[:_LONGEST_VALUE],
            "images_seen": str(record.images_seen),
            _JUDGEMENT_TAG: self._mark_of(record.final or record.judgement),
        }
        if record.repeat_of is not None:
            tags["repeat_of"] = str(record.repeat_of)
        values = _params_of(self.results, record)
        params = [Param(key, value) for key, value in values.items() if key not in run.data.params]
        status = _RUN_STATUS.get(record.status, "FAILED")
        end_time = None if status == "RUNNING" else _end_after(run, record.seconds)
        has_its_state = run.info.status == status and end_time in (None, run.info.end_time)
        if has_its_state and tags.items() <= run.data.tags.items() and not params and "gain" in run.data.metrics:
            return run_id

        latest = _latest_steps(run)
        metrics = [_metric(*point) for point in curves(record) if point[2] > latest.get(point[0], -1)]
        client.log_batch(
            run_id,
            [*metrics, *_corrections(run, outcomes(self.results, record), record.images_seen)],
            params,
            synchronous=True,
        )
        if status == "RUNNING":
            client.update_run(run_id, status=status)
        elif not has_its_state:
            client.set_terminated(run_id, status, end_time)
        tags |= {
            MLFLOW_RUN_NAME: run_name(self.results, record, None),
            _COLOUR_TAG: run_colour(record, None),
            MLFLOW_RUN_NOTE: trial_note(self.results, record),
        }
        self._tag(run_id, tags)  # last, since they mark the run as up to date
        return run_id

    def upload(self, trial: int | None) -> None:
        """Sends a trial's files, or with None the sweep's. It is no part of `sync`, since it can fail on its own."""
        results = self.results
        if trial is None:
            record, run_id, final = None, self.parent, results.manifest.base_judgement
            self.client.log_text(run_id, redact(results.manifest.source), "sweep.yaml")
            for name in filter(results.store.exists, (TABLE, BEST_RECIPE, BEST_SOURCE)):
                self.client.log_text(run_id, redact(results.store.read(name).decode()), Path(name).name)
            if results.store.exists(REPORT):
                report = results.store.read(REPORT).decode()
                self.client.log_text(run_id, without_the_photos(report) if self.is_shared else report, REPORT)
        else:
            record, run_id = results.records[trial], self.children[str(trial)]
            final = record.final
            if record.status not in UNFINISHED and (final or not record.source):  # the user has the other files
                exported = record.weights.digest, record.weights.images, record.strength
                version = record.images_seen, *exported, record.seconds, results.manifest.checkpoint_round
                self._unless_there(run_id, "", version, partial(self._log_recipe_and_adapter, run_id, record))
        if final:
            self._unless_there(run_id, "images", self._mark_of(final), partial(self._log_samples, run_id, record))

    def finish(self, status: str, verdict: Verdict) -> None:
        results, is_final = self.results, not still_to_come(self.results, verdict)
        self._rank(verdict, is_final)
        tags = {MLFLOW_RUN_NOTE: verdict_note(results, verdict)}
        tags["winner"] = str(verdict.winner.trial) if verdict.winner and is_final else "none"
        tags["chosen_by"] = "you" if verdict.pick else "the judge"
        self._tag(self.parent, tags)
        end_time = _end_after(self.client.get_run(self.parent), results.manifest.seconds)
        self.client.set_terminated(self.parent, status, end_time)
        self.client.set_experiment_tag(self.experiment, MIRRORED_TAG, state_of(results))

    def _rank(self, verdict: Verdict, is_final: bool) -> None:
        """Gives each run its place, its role and the values that it has in the verdict."""
        runs = {run.data.tags.get("trial"): run for run in self._existing_runs()}
        labels = roles(self.results, verdict, is_final)
        for trial, values in standings(self.results, verdict).items():
            record = self.results.records[trial]
            if run := runs.get(str(record.trial)):
                role = next(iter(labels[record.trial]), None)
                tags = {MLFLOW_RUN_NAME: run_name(self.results, record, role), _COLOUR_TAG: run_colour(record, role)}
                if role == "winner" or "winner" in run.data.tags:
                    tags["winner"] = shown(role == "winner")
                if (is_picked := "your choice" in labels[record.trial]) or "your_choice" in run.data.tags:
                    tags["your_choice"] = shown(is_picked)
                changed = [RunTag(key, value) for key, value in tags.items() if run.data.tags.get(key) != value]
                if (metrics := list(_corrections(run, values, 0))) or changed:
                    self.client.log_batch(run.info.run_id, metrics, tags=changed, synchronous=True)
        self.client.set_experiment_tag(self.experiment, VIEW_TAG, saved_view(self.results, verdict))

    def _has_its_record(self, run: Run) -> bool:
        """Whether a run is the parent, or its trial is still there. Folders may have been moved, or copied over."""
        if "trial" not in run.data.tags:
            return True
        record = self.results.records.get(int(run.data.tags["trial"]))
        if record is None:
            return False
        searched = extremes(self.results.manifest.search_space).keys() & run.data.params.keys()
        own = _params_of(self.results, record)
        return all(own.get(key, run.data.params[key]) == run.data.params[key] for key in searched)

    def _unless_there(self, run_id: str, folder: str, version: object, send: Callable[[], None]) -> None:
        """Calls `send`, unless a tag shows that this version of the folder was sent, and its sizes are unchanged."""

        def mark() -> str:
            files = self.client.list_artifacts(run_id, folder or None)
            return digest(version, sorted((each.path, each.file_size) for each in files if not each.is_dir))[:8]

        tag = f"mlflow.diffsweep.{folder or 'files'}"
        if self.client.get_run(run_id).data.tags.get(tag) != mark():
            send()
            self._tag(run_id, {tag: mark()})

    def _existing_runs(self) -> Iterator[Run]:
        token = None
        while True:
            page = self.client.search_runs(
                [self.experiment], f"tags.{SWEEP_ID} = '{self.results.manifest.id}'", ViewType.ALL, page_token=token
            )
            yield from page
            if not (token := page.token):
                return

    def _create(self, name: str, tags: dict[str, str]) -> str:
        tags = tags | {SWEEP_ID: self.results.manifest.id, MLFLOW_SOURCE_NAME: "diffsweep"}
        return str(self.client.create_run(self.experiment, run_name=name, tags=tags).info.run_id)

    def _tag(self, run_id: str, tags: dict[str, str]) -> None:
        self.client.log_batch(
            run_id, tags=[RunTag(key, value[:_LONGEST_VALUE]) for key, value in tags.items()], synchronous=True
        )

    def _mark_of(self, judgement: Judgement | None) -> str:
        """A short text that changes whenever weights are judged anew."""
        return digest(self.results.manifest.final_round, judgement.model_dump())[:8] if judgement else "none"

    def _log_recipe_and_adapter(self, run_id: str, record: Record) -> None:
        if not record.source:
            recipe = recipe_file(self.results, record, f"{self.results.manifest.name}-{record.trial}")
            self.client.log_text(run_id, redact(recipe), "recipe.yaml")
        if not record.recipe.method_spec.whole_model and self.results.has_weights(record):
            with tempfile.TemporaryDirectory() as scratch:
                export_weights(self.results, record, "diffusers", Path(scratch, record.recipe.method_spec.weights_file))
                self.client.log_artifacts(run_id, scratch)

    def _log_samples(self, run_id: str, record: Record | None) -> None:
        """Logs one sheet, under one key and step in every run, which is what the UI's image grid lines up."""
        if paths := self.results.samples(record):
            sheet = contact_sheet(paths, self.results.manifest.sample_prompts)
            self.client.log_text(run_id, numbered(self.results.manifest.sample_prompts), "images/prompts.txt")
            self.client.log_image(run_id, sheet, key="samples", step=0, synchronous=True)
            if self.results.manifest.sample_frames > 1:  # the grid shows only stills, and the artifacts play a GIF
                with tempfile.TemporaryDirectory() as scratch:
                    save_moving_sheet(paths, self.results.manifest.sample_prompts, Path(scratch, "samples.gif"))
                    self.client.log_artifacts(run_id, scratch, "clips")


def _params_of(results: Results, record: Record) -> dict[str, str]:
    return {key: shown(value)[:_LONGEST_VALUE] for key, value in params_of(results, record).items()}


def _end_after(run: Run, seconds: float) -> int:
    """The end that gives a run this duration. It is logged later than it ran, and may have been paused for days."""
    return int(run.info.start_time + 1000 * seconds)


def _metric(name: str, value: float, step: int) -> Metric:
    return Metric(name, value, int(time.time() * 1000), step)


def _latest_steps(run: Run) -> dict[str, int]:
    return {metric.key: metric.step for metric in run.data.to_proto().metrics}


def _corrections(run: Run, values: Mapping[str, float | None], step: int) -> Iterator[Metric]:
    """The points that give a run these values. None can be taken back, so each goes at a higher step."""
    latest = _latest_steps(run)
    for name, value in values.items():
        known = run.data.metrics.get(name, math.nan)
        if known != value and not (value is None and math.isnan(known)):
            yield _metric(name, math.nan if value is None else value, max(step, latest.get(name, -1) + 1))
