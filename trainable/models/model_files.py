"""What a model's parts need from the Hub, and the same model once they are on this machine."""

from collections.abc import Callable, Collection
from dataclasses import replace

from trainable.config import Recipe
from trainable.models.downloads import Download, Preference, is_on_the_hub
from trainable.models.source import ModelSource
from trainable.registry.families import parts_of

# The files to take for a part that is held in each precision. Rounded to half, the plain files are as good as any.
_FOR_FP32: Preference = ((None,), ("fp16", "bf16"))
_FOR_BF16: Preference = (("bf16", "fp16", None),)
_FOR_FP16: Preference = (("fp16", None), ("bf16",))
_NO_WEIGHTS: Preference = ()


def model_downloads(source: ModelSource, recipe: Recipe) -> list[Download]:
    """Returns a download for each of the pipeline, the VAE and the image encoder that is on the Hub."""
    downloads = []
    if is_on_the_hub(source.base):
        key = "base_model" if source.checkpoint else "model"
        folders = _folders_needed(source, recipe)
        downloads.append(Download.choose(source.base, source.revisions[source.base], key, folders))
    for key, name in (("vae", source.vae), ("image_encoder", source.image_encoder)):
        if name and is_on_the_hub(name):
            downloads.append(Download.of_one_model(name, key, source.revisions[name], _FOR_FP32))
    return downloads


def from_this_machine(
    source: ModelSource, downloads: Collection[Download], heartbeat: Callable[[], None]
) -> ModelSource:
    """Fetches what this machine lacks, and returns the model with folders in the place of repositories."""
    folders = {download.repository: download.fetch(lambda _: heartbeat()) for download in downloads}
    if source.vae in folders:
        source = replace(source, vae=folders[source.vae])
    if source.image_encoder in folders:
        source = replace(source, image_encoder=folders[source.image_encoder])
    for download in downloads:
        if download.repository == source.base:
            return replace(source, repository=source.base, base=folders[source.base], part_variants=download.variants)
    return replace(source, repository=None, part_variants={})


def _folders_needed(source: ModelSource, recipe: Recipe) -> dict[str, Preference]:
    """The pipeline's folders that are loaded from, each with the variants of its weights that would do."""
    family = source.family
    if source.flat:
        return {"": _preference_for(family.denoiser, source, recipe)}
    needing_weights = _parts_needing_weights(source)
    folders = {}
    for part in (*family.denoisers, "vae", "scheduler", *parts_of(family.encoders), *family.picture_parts):
        if source.has(part):
            folders[part] = _preference_for(part, source, recipe) if part in needing_weights else _NO_WEIGHTS
    return folders


def _parts_needing_weights(source: ModelSource) -> set[str]:
    """The parts that have weights, less those whose weights come from the sweep's own VAE or single file."""
    parts = {*source.family.denoisers, "vae", "image_encoder", "text_conditioner"}
    parts |= {encoder.part for encoder in source.family.encoders}
    if source.vae:
        parts.remove("vae")
    if source.checkpoint:
        from trainable.models.original_layout import parts_in_the_file  # imports torch

        parts -= parts_in_the_file(source)
    return parts


def _preference_for(part: str, source: ModelSource, recipe: Recipe) -> Preference:
    """The variant that the sweep file names comes first, and then those that suit the part's precision."""
    if recipe.mixed_precision == "no" or recipe.method_spec.whole_model or part == "vae":  # a VAE encodes in fp32
        by_precision = _FOR_FP32
    elif recipe.mixed_precision == "bf16":
        by_precision = _FOR_BF16
    else:
        by_precision = _FOR_FP16
    return ((source.variant,), *by_precision) if source.variant else by_precision
