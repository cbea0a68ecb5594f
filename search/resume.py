"""Opening a plan's results folder: a new sweep, or an old one that the edited file may or may not carry on."""

import shutil
import uuid
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from search import places
from search.preflight import Plan, plan_from
from search.records import Manifest, Results, read_manifest
from search.space import Space, dimensions, extremes, shown
from search.sweepfile.space_reader import read_space
from trainable.config import MEMORY_KEYS, Recipe
from trainable.errors import InputError, Problem
from trainable.files import digest

_LIBRARIES = ("torch", "diffusers", "transformers", "peft", "accelerate", "ray", "optuna", "mlflow")


def open_results(plan: Plan) -> tuple[Results, list[str]]:
    """The results, brought up to the plan, and what changed since they last ran. Call it with the driver's lock."""
    changes, manifest = changes_since_last_run(plan), _manifest(plan)
    results = Results(plan.folder, manifest, {})
    if read_manifest(plan.folder):
        results = Results.open(plan.folder)
        retry_failed = bool(results.manifest.halted)  # what hit every trial was no fault of their recipes
        for record in list(results.records.values()):
            lengthened = record.status == "completed" and record.images_seen < plan.budget.max_images
            if (
                record.status == "running"
                or lengthened
                or (retry_failed and record.status in ("failed", "out_of_memory"))
            ):
                results.save(
                    record.model_copy(update={"status": "interrupted", "reason": "", "retries": 0, "inspection": None})
                )
        kept = {key: getattr(results.manifest, key) for key in ("id", "seconds", "sample_prompts", "base_inspection")}
        if results.manifest.settings["samples"] != manifest.settings["samples"]:
            kept |= {"sample_prompts": [], "base_inspection": None}
            for record in [record for record in results.records.values() if record.inspection]:
                results.save(record.model_copy(update={"inspection": None}))
        results.manifest = manifest.model_copy(update=kept)
    results.save_manifest()
    return results, changes


def changes_since_last_run(plan: Plan) -> list[str]:
    """Raises InputError for any that would make the new scores incomparable with the old."""
    old, new = read_manifest(plan.folder), _manifest(plan)
    if old is None:
        if any(plan.folder.glob("trials/*")) or (plan.folder / "best").exists():
            raise InputError(
                f"{plan.folder} holds files but no {places.MANIFEST}. Move it away, or give the sweep another name."
            )
        return []
    # A sweep that never scored anything has nothing to be compared with: a broken set-up can be mended in place.
    if not any(plan.folder.glob("trials/*/record.json")):
        return []
    old_space = read_space(old.space, [])
    remedy = f"Put it back to carry {old.name} on, or start another sweep with a new `name`."
    if refused := [
        Problem(f"{what}, so new scores couldn't be compared with those in {plan.folder}. {remedy}", key)
        for key, what in _incomparable(old, new, old_space, plan.file.space)
    ]:
        raise plan.file.document.located(refused)
    before, after = _flat(old, old_space), _flat(new, plan.file.space)
    return [
        f"{key}: {shown(before.get(key))} → {shown(after.get(key))}"
        for key in before | after
        if before.get(key) != after.get(key)
    ]


def keep_uploads(plan: Plan) -> Plan:
    """Copies inputs that came in a job's upload into the results, where they outlive it and every node sees them."""

    def kept(section: Any, keys: tuple[str, ...]) -> Any:
        moved = {}
        for key in keys:
            name = getattr(section, key)
            if isinstance(name, str) and Path(name).exists() and places.is_temporary(Path(name)):
                version = digest(plan.model.fingerprint, plan.dataset.fingerprint)[:8]
                moved[key] = str(copy := plan.folder / "inputs" / version / Path(name).relative_to(Path.cwd()))
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copytree(name, copy, dirs_exist_ok=True) if Path(name).is_dir() else shutil.copy(name, copy)
        return section.model_copy(update=moved)

    header, data = (
        kept(plan.file.header, ("model", "base_model", "vae")),
        kept(plan.file.data, ("path", "validation", "class_path")),
    )
    if (header, data) == (plan.file.header, plan.file.data):
        return plan
    return plan_from(replace(plan.file, header=header, data=data), plan.folder.parent)


def _manifest(plan: Plan) -> Manifest:
    file = plan.file
    sections = {name: getattr(file, name).model_dump() for name in ("data", "train", "search", "resources", "samples")}
    return Manifest(
        id=uuid.uuid4().hex,
        name=file.header.name,
        family=plan.model.family.name,
        model_name=plan.model.name,
        model_fingerprint=plan.model.fingerprint,
        data_fingerprint=plan.dataset.fingerprint,
        settings=file.header.model_dump() | sections,
        space=file.document.values.get("space") if file.space else None,
        source=file.document.path.read_text(encoding="utf-8-sig"),
        budget=plan.budget,
        planned_trials=plan.trials,
        trigger_words=file.train.placeholder_token
        or file.data.prompt
        or _shared_opening([each.caption for each in plan.dataset.training]),
        versions={library: version(library) for library in _LIBRARIES},
    )


def _shared_opening(captions: list[str]) -> str:
    """Trigger words are, by custom, the tags that every caption starts with."""
    shared = []
    for tags in zip(*(caption.split(",") for caption in captions), strict=False):
        if len(set(tags)) > 1:
            break
        shared.append(tags[0])
    return ",".join(shared)


def _incomparable(old: Manifest, new: Manifest, old_space: Space, new_space: Space) -> Iterator[tuple[str, str]]:
    def differing(section: str, keys: Any) -> Iterator[tuple[str, str]]:
        before, after = (
            each.settings[section] | (each.budget.model_dump() if section == "search" else {}) for each in (old, new)
        )
        return (
            (f"{section}.{key}", f"was {shown(before[key])}")
            for key in keys
            if before.get(key, after[key]) != after[key]
        )

    if old.model_fingerprint != new.model_fingerprint:
        yield "model", f"the model or its VAE isn't the one that the sweep ran on ({old.model_name})"
    yield from differing("search", ["seed"])
    yield from differing("data", ["random_flip", "class_prompt", "num_class_images"])
    if (
        old.data_fingerprint != new.data_fingerprint
        and old.settings["search"]["seed"] == new.settings["search"]["seed"]
    ):
        counted = ["validation"] if not isinstance(new.settings["data"]["validation"], str) else []
        yield from list(differing("data", ["prompt", "resolution", "aspect_buckets", *counted])) or [
            ("data.path", "its images or captions have changed")
        ]
    # A key that is or was searched may be pinned to any value: its trials differ in it already.
    free = {*MEMORY_KEYS, *extremes(old_space), *(extremes(new_space) if old_space else ())}
    yield from differing("train", [key for key in Recipe.model_fields if key not in free])
    trains_on = (
        old.space is new.space is None
        and new.settings["train"]["lr_scheduler"] == "constant"
        and new.budget.max_images > old.budget.max_images
    )
    yield from differing("search", [key for key in new.budget.model_dump() if not (trains_on and key == "max_images")])


def _flat(manifest: Manifest, space: Space) -> dict[str, Any]:
    sections = ("train", "search", "resources", "samples")
    flat = {f"{section}.{key}": value for section in sections for key, value in manifest.settings[section].items()}
    flat |= {f"search.{key}": value for key, value in manifest.budget.model_dump().items()}
    return flat | {f"space.{name}": str(dimension) for name, dimension in dimensions(space)}
