"""What a model's parts need from the Hub, and the same model once they are on this machine."""

from collections.abc import Callable, Collection
from dataclasses import replace

from trainable.config import Recipe
from trainable.models.downloads import Download, Preference, is_on_the_hub
from trainable.models.source import ModelSource
from trainable.registry.families import parts_of

_IN_FP32: Preference = ((None,), ("fp16", "bf16"))


def model_downloads(source: ModelSource, recipe: Recipe) -> list[Download]:
    """The downloads for each of the model's names that is a repository's."""
    downloads = []
    if is_on_the_hub(source.base):
        key = "base_model" if source.checkpoint else "model"
        downloads.append(Download.choose(source.base, source.revisions[source.base], key, _parts(source, recipe)))
    for key, name in {"vae": source.vae, "image_encoder": source.image_encoder}.items():
        if name and is_on_the_hub(name):
            downloads.append(Download.of_one_model(name, key, source.revisions[name], _IN_FP32))
    return downloads


def from_this_machine(
    source: ModelSource, downloads: Collection[Download], heartbeat: Callable[[], None]
) -> ModelSource:
    """Fetches what this machine lacks, and returns the model with folders in the place of repositories."""
    folders = {download.repository: download.fetch(lambda _: heartbeat()) for download in downloads}
    return replace(
        source,
        repository=source.base if source.base in folders else None,
        base=folders.get(source.base, source.base),
        vae=source.vae and folders.get(source.vae, source.vae),
        image_encoder=source.image_encoder and folders.get(source.image_encoder, source.image_encoder),
        part_variants=next((download.variants for download in downloads if download.repository == source.base), {}),
    )


def _parts(source: ModelSource, recipe: Recipe) -> dict[str, Preference]:
    """The folders that are loaded from, each with the variants of its weights that would do."""
    family = source.family
    if source.flat:
        return {"": _variants(source, recipe, family.denoiser)}
    with_weights = {*family.denoisers, "vae", "image_encoder", "text_conditioner"}
    with_weights |= {encoder.part for encoder in family.encoders}
    if source.vae:
        with_weights.remove("vae")
    if source.checkpoint:
        from trainable.models.original_layout import parts_in_the_file  # imports torch

        with_weights -= parts_in_the_file(source)
    names = filter(
        source.has, (*family.denoisers, "vae", "scheduler", *parts_of(family.encoders), *family.picture_parts)
    )
    return {name: _variants(source, recipe, name) if name in with_weights else () for name in names}


def _variants(source: ModelSource, recipe: Recipe, part: str) -> Preference:
    """The file's own variant comes first. A part that is held in half precision is the same from any of the others."""
    named = [(source.variant,)] if source.variant else []
    if recipe.mixed_precision == "no" or recipe.method_spec.whole_model or part == "vae":  # which encodes in fp32
        return (*named, *_IN_FP32)
    return (*named, ("bf16", "fp16", None) if recipe.mixed_precision == "bf16" else ("fp16", None), ("bf16",))
