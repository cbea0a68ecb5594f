"""How the built-in judge is set for a sweep: its models, and what each prompt asks for."""

import importlib.util
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from search.planning.prompts import requests_of
from search.sweep_file.reader import SweepFile
from search.sweep_file.schema import DEFAULT_FACE_MODEL, NO_PROMPT_JUDGE, Samples
from trainable.data.dataset import Dataset
from trainable.errors import InputError, Problem
from trainable.messages import BASE_MODEL, Criteria, SubjectFinder
from trainable.models.downloads import Download, is_on_the_hub
from trainable.models.face_files import face_downloads
from trainable.models.hub import fingerprint, read_config
from trainable.models.source import ModelSource
from trainable.phrases import excerpt

JUDGE_VERSION = "3"  # raise it when the built-in judge would give the same pictures other values
IMAGE_TEXT_MODEL = "google/siglip2-base-patch16-224"  # reads prompts, where the base model's pictures are too few

_SMALLEST_FOR_TEXT = 84  # pixels a side, under which that model sees too little
_SMALLEST_WITH_FACES = 128  # pixels a side, under which a face is too small to tell whose it is
_KINDS_OF_MODEL = {"likeness_model": ("dinov2",), "prompt_model": ("clip", "siglip")}


class FaceModelChoice(NamedTuple):
    """The face model to use, if any, and a warning if the default one is done without since it can't be fetched."""

    name: str | None = None
    warning: str | None = None


def plan_criteria(file: SweepFile, model: ModelSource, data: Dataset, prompts: Sequence[str]) -> Criteria | None:
    """How these prompts' pictures are measured, if the built-in judge is used at all."""
    if not _uses_our_judge(file):
        return None
    samples = file.samples
    captions = {}
    for subject, examples in data.by_subject.items():
        captions[subject] = [example.caption for example in examples]
    requests = requests_of(prompts, captions, file.data.trigger_word or file.train.placeholder_token)
    judges_prompts = _asks_about_prompts(file, model) and samples.prompt_model != NO_PROMPT_JUDGE
    prompt_model = (samples.prompt_model or BASE_MODEL) if judges_prompts else None
    face_model = _face_model(file, model).name
    return Criteria(samples.likeness_model, requests, samples.chosen_likeness, face_model, prompt_model)


def with_a_reader_of_prompts(file: SweepFile, model: ModelSource) -> SweepFile:
    """Has an image-text model judge whether another trainer's samples follow their prompts, unless the file says.

    The base model's pictures usually show what a prompt asks for, but a trainer draws only one of them.
    """
    is_large_enough = (file.data.resolution or model.native_resolution) >= _SMALLEST_FOR_TEXT
    if file.samples.prompt_model or not (is_large_enough and _asks_about_prompts(file, model)):
        return file
    return replace(file, samples=file.samples.model_copy(update={"prompt_model": IMAGE_TEXT_MODEL}))


def subject_finder_for(file: SweepFile, model: ModelSource) -> SubjectFinder | None:
    """The models that find the subject in a sweep's photos. None where the model starts from a picture."""
    if model.starts_from_a_picture:
        return None
    face_model = face_model_for(file.samples, file.data.resolution or model.native_resolution)
    return SubjectFinder(file.samples.likeness_model, file.samples.chosen_likeness, face_model.name)


def needs_a_subject_finder(file: SweepFile) -> bool:
    """Whether a run loads the judge's models anyway, and so looks at its photos too."""
    return _uses_our_judge(file) or file.needs_the_subject_found


def finder_downloads(finder: SubjectFinder | None) -> list[Download]:
    """What finding the subject needs from the Hub."""
    if finder is None:
        return []
    name = finder.likeness_model
    _check_model("likeness_model", name)
    downloads = [Download.of_one_model(name, "samples.likeness_model")] if is_on_the_hub(name) else []
    return downloads + (face_downloads(finder.face_model) if finder.face_model else [])


def face_model_for(samples: Samples, resolution: int) -> FaceModelChoice:
    """What judges faces in pictures of this size. A model that the user asked for must be there, or this raises."""
    is_asked_for = samples.likeness_of == "face"
    may_be_needed = samples.likeness_of == "auto" and resolution >= _SMALLEST_WITH_FACES
    if not (is_asked_for or may_be_needed):
        return FaceModelChoice()
    try:
        face_downloads(samples.face_model)
    except InputError:
        if is_asked_for or samples.face_model != DEFAULT_FACE_MODEL:
            raise
        warning = (
            f"{samples.face_model} can't be fetched, so faces aren't judged. If your photos show a person, name a "
            "folder with face models as samples.face_model. If not, set samples.likeness_of to subject or style."
        )
        return FaceModelChoice(warning=warning)
    return FaceModelChoice(samples.face_model)


def model_fingerprints(file: SweepFile) -> dict[str, str]:
    """Identifies the judge's code, and the models that the file names, by content, since a folder may have moved."""
    samples, fingerprints = file.samples, {}
    if _uses_our_judge(file):
        fingerprints = {"likeness_model": fingerprint(samples.likeness_model), "version": JUDGE_VERSION}
        fingerprints["face_model"] = fingerprint(samples.face_model)
    if samples.prompt_model not in (None, BASE_MODEL):
        fingerprints["prompt_model"] = fingerprint(samples.prompt_model)
    return fingerprints


def criteria_problems(file: SweepFile, model: ModelSource) -> Iterator[Problem]:
    """Finds whatever keeps the judge's models from being used."""
    if file.samples.prompt_model not in (None, NO_PROMPT_JUDGE) and not _asks_about_prompts(file, model):
        yield Problem("only judges a text-to-image model under search.objective: pictures.", "samples.prompt_model")
    try:
        for key, name in _named_models(file, model).items():
            _check_model(key, name)
        _face_model(file, model)
    except InputError as error:
        yield from error.problems


def judge_downloads(file: SweepFile, model: ModelSource) -> list[Download]:
    """What the judge needs from the Hub."""
    names = _named_models(file, model)
    downloads = [Download.of_one_model(name, f"samples.{key}") for key, name in names.items() if is_on_the_hub(name)]
    face_model = _face_model(file, model).name
    return downloads + (face_downloads(face_model) if face_model else [])


def criteria_warnings(file: SweepFile, model: ModelSource, data: Dataset, criteria: Criteria) -> Iterator[str]:
    """Warns of what won't be judged: faces, or a subject that no prompt is for."""
    face_warning = _face_model(file, model).warning
    if face_warning:
        yield face_warning
    if len(data.by_subject) <= 1 or model.starts_from_a_picture:
        return
    with_a_prompt = {request.subjects[0] for request in criteria.requests if len(request.subjects) == 1}
    for subject in data.by_subject:
        if subject and subject not in with_a_prompt:
            remedy = "Add one, to have it judged on its own photos."
            yield f"none of samples.prompts is for {excerpt(subject)!r} alone. {remedy}"


def _uses_our_judge(file: SweepFile) -> bool:
    return file.objective.by_our_judge or file.samples.likeness


def _asks_about_prompts(file: SweepFile, model: ModelSource) -> bool:
    return file.objective.by_our_judge and model.family.reads_text and not model.starts_from_a_picture


def _face_model(file: SweepFile, model: ModelSource) -> FaceModelChoice:
    if not needs_a_subject_finder(file) or model.starts_from_a_picture:
        return FaceModelChoice()
    return face_model_for(file.samples, file.data.resolution or model.native_resolution)


def _named_models(file: SweepFile, model: ModelSource) -> dict[str, str]:
    """The transformers models that will be used, by their keys in `samples`."""
    names = {}
    if needs_a_subject_finder(file):
        names["likeness_model"] = file.samples.likeness_model
    if file.samples.named_prompt_model and _asks_about_prompts(file, model):
        names["prompt_model"] = file.samples.named_prompt_model
    return names


def _check_model(role: str, model: str) -> None:
    """Raises InputError unless the model can serve as this key of `samples`."""
    key, kinds = f"samples.{role}", _KINDS_OF_MODEL[role]
    config = read_config(model, "config.json", key)
    if config is None:
        raise InputError.at(key, f"{model} has no config.json, or it can't be fetched just now. Check the name.")
    kind = config.get("model_type")
    if kind not in kinds:
        raise InputError.at(key, f"{model} is a {kind} model, and this takes {' or '.join(kinds)}.")
    if kind == "siglip" and importlib.util.find_spec("sentencepiece") is None:
        remedy = "Run `pip install sentencepiece`."
        raise InputError.at(key, f"{model} needs sentencepiece, which isn't installed. {remedy}")
