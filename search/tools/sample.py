"""`diffsweep sample`: a sweep's weights on any prompts, as a grid. It changes no record, and no verdict."""

import math
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from search.output.best import require_weights
from search.output.export import chosen_record, with_other_weights
from search.output.grid import Grid, Label
from search.output.wording import named
from search.planning.plan import model_named_in
from search.planning.sample_model import read_sample_model
from search.runner.fetching import fetch_models, now_and_then
from search.store.records import Record
from search.store.results import Results
from search.sweep_file.reader import SweepFile, read_sweep_dict
from search.verdict.decision import Verdict
from trainable.data.dataset import read_dataset
from trainable.data.media import Medium
from trainable.data.reading import TRIGGER_SLOT
from trainable.errors import InputError
from trainable.models.downloads import Download
from trainable.models.model_files import from_this_machine, model_downloads
from trainable.models.source import ModelSource
from trainable.phrases import counted, duration
from trainable.registry.methods import LORA_VARIANTS

if TYPE_CHECKING:
    from torch import Tensor

    from trainable.cache.encodings import Cache
    from trainable.runtime.sampling import Shot

MOST_PICTURES = 400
_USUAL_COLUMNS = 4


@dataclass(frozen=True)
class SampleOrder:
    """What a user asks to see. Whatever is empty or None follows the sweep."""

    prompts: Sequence[str] = ()
    trials: Sequence[int] = ()
    strengths: Sequence[float] = ()
    other_lora: str | None = None  # a file's name, perhaps with a colon and a strength
    count: int | None = None  # of each prompt
    seed: int = 0


def draw_grid(results: Results, verdict: Verdict, order: SampleOrder, say: Callable[[str], None]) -> Grid:
    """Loads the sweep's model here, and draws a row for each trial and strength. Mistakes are found before that."""
    manifest = results.manifest
    if not manifest.loads_its_model:
        raise InputError(f"{manifest.name} has loaded no model to draw with. Its trainer's samples are in its report.")
    records = _records_to_draw(results, verdict, order)
    file = read_sweep_dict(manifest.settings)
    trained = _trained_model(results, file)
    source, downloads = read_sample_model(file, trained, manifest.revisions)
    if source is None:
        source, downloads = trained, model_downloads(trained, file.train)
    shots = _shots(results, file, trained, order)
    if (total := len(shots) * len(records)) > MOST_PICTURES:
        remedy = "Ask for fewer prompts, trials or strengths."
        raise InputError(f"That is {total:,} pictures, and a grid holds {MOST_PICTURES} at most. {remedy}")
    other_lora = _read_the_other_lora(order.other_lora, source) if order.other_lora else {}

    from trainable.runtime.sampling import Sampler  # imports torch

    with tempfile.TemporaryDirectory() as folder:
        cache = _load(source, downloads, file, Path(folder), say)
        sampling = replace(file.samples.sampling, frames=manifest.sample_frames)
        size = manifest.resolution or file.data.resolution or trained.native_resolution
        sampler = Sampler(cache, shots, size, sampling, other_lora)
        sampler.encode()
        rows, progress = [], _Progress(total, say)
        for record in records:
            drawn = sampler.draw(results.weights(record), record.recipe, record.strength)
            rows.append((_label_of(results, record, order), [progress.counting(picture) for picture in drawn]))
    columns = [Label(shot.prompt, f"seed {shot.seed}") for shot in shots]
    return Grid(f"Samples of {manifest.name}", f"{source.name}, in {counted(sampling.steps, 'step')}.", columns, rows)


def _records_to_draw(results: Results, verdict: Verdict, order: SampleOrder) -> list[Record]:
    """A record for each row, with its weights and its strength chosen."""
    records = []
    for trial in dict.fromkeys(order.trials) or [None]:
        record = chosen_record(results, verdict, trial)
        require_weights(results, verdict, record)
        records += [
            with_other_weights(results, record, None, each) for each in dict.fromkeys(order.strengths) or [None]
        ]
    return records


def _trained_model(results: Results, file: SweepFile) -> ModelSource:
    header, manifest = file.header, results.manifest
    model = model_named_in(header, manifest.revisions)
    model = model if model.family.name == manifest.family else model.for_pairs()
    if model.fingerprint != manifest.model_fingerprint:
        raise InputError(f"{header.model} has changed since {manifest.name} ran on it. Put that model back.")
    return model


def _shots(results: Results, file: SweepFile, model: ModelSource, order: SampleOrder) -> list["Shot"]:
    """What each column is drawn from."""
    from trainable.runtime.sampling import Shot

    prompts = _prompts(results, file, model, order)
    seeds = range(order.seed, order.seed + (order.count or math.ceil(_USUAL_COLUMNS / len(prompts))))
    if not model.starts_from_a_picture:
        return [Shot(prompt, seed) for prompt in prompts for seed in seeds]
    held_out = read_dataset(file.data, model, file.search.seed, (results.folder.parent,)).validation
    if order.prompts or file.samples.prompts:
        return [Shot(prompt, seed, held_out[seed % len(held_out)]) for prompt in prompts for seed in seeds]
    own_seeds = range(order.seed, order.seed + (order.count or 1))
    return [Shot(start.caption, seed, start) for start in held_out[:_USUAL_COLUMNS] for seed in own_seeds]


def _prompts(results: Results, file: SweepFile, model: ModelSource, order: SampleOrder) -> list[str]:
    manifest = results.manifest
    if not model.family.reads_text:
        if order.prompts:
            raise InputError(f"{manifest.model_name} reads no text. Leave --prompt out.")
        return [""]
    asked = [TRIGGER_SLOT.sub(lambda _: manifest.trigger_words, prompt) for prompt in order.prompts]
    prompts = asked or file.samples.prompts or manifest.sample_prompts or [manifest.trigger_words]
    if not (asked or any(prompts) or model.starts_from_a_picture):
        raise InputError(f"{manifest.name} has no prompts of its own. Give one with --prompt.")
    return list(dict.fromkeys(prompts))


def _read_the_other_lora(typed: str, model: ModelSource) -> dict[str, "Tensor"]:
    """The weights of --with, at their strength."""
    from trainable.methods.foreign_lora import recipe_values_of
    from trainable.methods.starting_lora import StartingLora

    path, strength = _file_and_strength(typed)
    if not path.is_file():
        raise InputError(f"--with: {path} is no file. Name a LoRA's .safetensors file.")
    try:
        weights = StartingLora.read(path, model).weights
    except InputError as error:
        raise InputError(f"--with: {path.name} can't be used. {error}") from None
    variant = LORA_VARIANTS[recipe_values_of(weights)["lora_variant"]]
    if not variant.has_bypass:
        raise InputError(f"--with: {path.name} is a DoRA, and only a plain LoRA can be stacked on another adapter.")
    return variant.at_strength(weights, strength)


def _file_and_strength(typed: str) -> tuple[Path, float]:
    found = re.fullmatch(r"(.+):(-?\d*\.?\d+)", typed)
    return (Path(found[1]), float(found[2])) if found else (Path(typed), 1.0)


def _load(
    source: ModelSource, downloads: Sequence[Download], file: SweepFile, folder: Path, say: Callable[[str], None]
) -> "Cache":
    import torch

    from search.runner.in_process import choose_the_gpu
    from trainable.cache.encodings import Cache
    from trainable.models.model import Model

    device = torch.device("cuda" if choose_the_gpu(file.resources, say) else "cpu")
    fetch_models(downloads, now_and_then(say))
    say("Loading the model.")
    model = Model(from_this_machine(source, downloads, lambda: None), file.train, device, lambda: None)
    model.keeps_the_vae = True
    return Cache(folder, model)


def _label_of(results: Results, record: Record, order: SampleOrder) -> Label:
    title = named(results, record, opens_a_sentence=True)
    title += "" if record.source else f", from {record.weights.images:,} images"
    if order.other_lora:
        path, strength = _file_and_strength(order.other_lora)
        title += f", with {path.stem} at {strength:g}"
    return Label(title, f"strength {record.strength:g}" if record.recipe.method_spec.strength_marker else "")


class _Progress:
    """Says how many of the pictures have been drawn, at the first and then every few seconds."""

    def __init__(self, total: int, say: Callable[[str], None]) -> None:
        self.total, self.done, self.started = total, 0, time.monotonic()
        self.show = now_and_then(say)
        say(f"Drawing {counted(total, 'sample')}.")

    def counting(self, picture: Medium) -> Medium:
        """Counts a picture, and hands it back."""
        self.done += 1
        seconds_left = (time.monotonic() - self.started) * (self.total / self.done - 1)
        if self.done < self.total:
            self.show(f"Drew {self.done} of {self.total}, with about {duration(seconds_left)} left.")
        return picture
