"""A model card in the Hugging Face Hub's format. It holds no path of its author's, and none of their photos."""

import io
import re
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML

from search.output.export import which_weights
from search.output.report.usage import loading_lines
from search.store.records import Record
from search.store.results import Results
from search.sweep_file.space import shown
from trainable.config import MEMORY_KEYS
from trainable.errors import InputError
from trainable.evaluation.quality import LIKELY
from trainable.formats.files import replacing, write_text
from trainable.models.downloads import is_on_the_hub
from trainable.phrases import counted, listed
from trainable.registry.families import Family

_CARD, _PICTURES = "README.md", "samples"
_MOST_PICTURES = 8
_KINDS = {
    "lora": "A LoRA",
    "dora": "A DoRA",
    "lokr": "A LoKr",
    "textual_inversion": "A textual inversion",
    "ip_adapter": "An IP-Adapter",
    "full": "A fine-tuned denoiser",
}


class CardSample(NamedTuple):
    """One of the final round's pictures."""

    prompt: str
    path: Path


def refuse_a_taken_folder(output: Path) -> None:
    """Raises unless a card and its pictures can go beside this file."""
    for name in (_CARD, _PICTURES):
        if (output.parent / name).exists():
            example = output.parent / output.stem / output.name
            remedy = f"Export into a folder of its own, as in --output {example}"
            raise InputError(f"--card writes {output.parent / name}, which exists already. {remedy}")


def write_card(
    results: Results, judged: Record, exported: Record, rank: int | None, files: list[Path], format: str
) -> tuple[Path, str | None]:
    """Writes the card beside the exported files. Returns its path, and why it has no pictures, if it has none.

    `judged` is the trial as it ran in the final round, whose pictures the card shows.
    """
    folder, (samples, why_none) = files[0].parent, _samples_to_show(results, judged)
    widget = []
    for prompt, path in samples:
        with replacing(folder / _PICTURES / path.name) as scratch:
            scratch.write_bytes(path.read_bytes())
        widget.append({"text": prompt or "-", "output": {"url": f"{_PICTURES}/{path.name}"}})

    manifest, family = results.manifest, results.manifest.model_family
    recipe, kind = _recipe_of(exported), _KINDS.get(exported.recipe.method_spec.name, "An adapter")
    paragraphs = [f"# {manifest.name}", f"{kind} for {_code(manifest.model_name)}."]
    if widget:
        are_of_the_file = judged.candidate.key == exported.candidate.key and rank is None
        paragraphs += ["<Gallery />"]
        if not are_of_the_file:
            paragraphs += [f"These pictures were drawn before the export, with the weights {which_weights(judged)}."]
    if manifest.trigger_words and family.reads_text:
        paragraphs += ["## Trigger words", _code(manifest.trigger_words)]
    paragraphs += ["## Using it", *_usage(results, exported, files, format)]
    paragraphs += ["## Recipe", _provenance(results, exported, rank)]
    paragraphs += [
        "\n".join(["| Key | Value |", "|---|---|", *(f"| {key} | {value} |" for key, value in recipe.items())])
    ]
    header = io.StringIO()
    YAML().dump(_metadata(results, exported, widget), header)
    write_text(folder / _CARD, f"---\n{header.getvalue()}---\n\n" + "\n\n".join(paragraphs) + "\n")
    return folder / _CARD, why_none


def _samples_to_show(results: Results, record: Record) -> tuple[list[CardSample], str | None]:
    """The first picture of each prompt that can't be a copy of a photo, or else the reason that there is none."""
    final, paths, manifest = record.final, results.samples(record), results.manifest
    family = manifest.model_family
    if family.edits or family.animates or manifest.settings["image_encoder"]:
        return [], "this model's samples are made from your own photos"
    if final is None or not paths:
        return [], f"trial {record.trial} drew none in a final round"
    if results.has_an_earlier_judge:
        return [], "an earlier release judged its samples. To check them for copies of your photos, run it again"
    if final.copying is None:
        remedy = "To check them, run it again with samples.likeness: true"
        return [], f"its samples weren't checked for copies of your photos. {remedy}"
    by_prompt: dict[object, CardSample] = {}
    for number, (prompt, path) in enumerate(zip(manifest.sample_prompts, paths, strict=True)):
        is_original = final.copying <= LIKELY or (bool(final.pictures) and final.pictures[number].chance >= LIKELY)
        if is_original:
            by_prompt.setdefault(prompt or number, CardSample(prompt, path))
    return list(by_prompt.values())[:_MOST_PICTURES], None if by_prompt else "its samples may be copies of your photos"


def _metadata(results: Results, record: Record, widget: list[dict[str, Any]]) -> dict[str, Any]:
    """What the Hub reads. It takes only its own names for a base model."""
    manifest, family, model = results.manifest, results.manifest.model_family, results.manifest.settings["model"]
    is_a_lora = record.recipe.method_spec.takes("lora_variant")
    is_a_repository = is_on_the_hub(model) and re.fullmatch(r"[\w.-]+/[\w.-]+", model)
    metadata = {
        "base_model": model if is_a_repository else None,
        "library_name": "diffusers",
        "pipeline_tag": _task_of(family),
        "tags": ["diffsweep", record.recipe.method, *(["template:diffusion-lora"] if is_a_lora else [])],
        "instance_prompt": manifest.trigger_words if family.reads_text else None,
        "widget": widget,
    }
    return {key: value for key, value in metadata.items() if value}


def _task_of(family: Family) -> str:
    if not family.reads_text:
        return "unconditional-image-generation"
    given = "image" if family.edits or family.animates else "text"
    return f"{given}-to-{'video' if family.frames_a_second else 'image'}"


def _usage(results: Results, record: Record, files: list[Path], format: str) -> list[str]:
    family, denoisers = results.manifest.model_family, results.manifest.denoisers
    lines = loading_lines(family, record.recipe.method_spec, files, denoisers) if format == "diffusers" else []
    strength = ["Load it at a strength of 1."] if record.recipe.method_spec.strength_marker else []
    if lines:
        return ["With a diffusers pipeline of the base model:", "\n".join(["```python", *lines, "```"]), *strength]
    return [f"The weights are in {listed(_code(path.name) for path in files)}, in the {format} layout.", *strength]


def _provenance(results: Results, record: Record, rank: int | None) -> str:
    cut = f", cut to rank {rank}" if rank else ""
    if record.source:
        return (
            f"diffsweep chose it among LoRAs that were trained elsewhere. The weights are {which_weights(record)}{cut}."
        )
    manifest = results.manifest
    examples = f" on {counted(manifest.training_images, 'example')}" if manifest.training_images else ""
    size = f" at {manifest.resolution} px" if manifest.resolution else ""  # the earliest formats stored neither
    return f"diffsweep trained it{examples}{size}. The weights are {which_weights(record)}{cut}."


def _recipe_of(record: Record) -> dict[str, str]:
    """The keys that tell how it was trained, as a table's cells."""
    values = record.settings if record.source else record.recipe.essentials()
    if values.get("start_from"):
        values["start_from"] = Path(values["start_from"]).name
    return {key: _code(shown(value)).replace("|", r"\|") for key, value in values.items() if key not in MEMORY_KEYS}


def _code(text: str) -> str:
    """A user's text as Markdown's code, in which nothing is markup."""
    if "`" not in text:
        return f"`{' '.join(text.split())}`"
    fence = "`" * (1 + max(map(len, re.findall("`+", text))))
    return f"{fence} {' '.join(text.split())} {fence}"
