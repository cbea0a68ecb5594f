"""A plan as sweep.json stores it."""

import uuid
from importlib.metadata import version

from search.preflight import Plan
from search.records import Manifest
from search.sweepfile.schema import SECTIONS

_LIBRARIES = ("torch", "diffusers", "transformers", "peft", "accelerate", "ray", "optuna", "mlflow")


def manifest_of(plan: Plan) -> Manifest:
    file = plan.file
    sections = {name: getattr(file, name).model_dump() for name in SECTIONS}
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
