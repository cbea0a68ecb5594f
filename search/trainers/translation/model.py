"""A job's family and model."""

from search.trainers.job import TrainingJob
from trainable.registry.families import FAMILIES, OTHER, Family

_UNREADABLE_SUFFIXES = (".ckpt", ".gguf")
_SINGLE_FILE_SUFFIXES = (".safetensors", ".sft", *_UNREADABLE_SUFFIXES)


def family_named(name: str | None) -> Family:
    """Returns one of our families, or `OTHER` for None: such a model can still be watched, or swept in its trainer."""
    return FAMILIES[name] if name else OTHER


def set_model(job: TrainingJob, name: str, is_single_file: bool = False) -> None:
    """Sets the model, or the family's usual one where diffsweep can't load what the trainer does."""
    if not job.family.can_be_loaded:
        job.header["model"] = name
        return

    usual = job.usual.header.model
    is_single_file = is_single_file or name.lower().endswith(_SINGLE_FILE_SUFFIXES)
    loads_single_files = all(encoder.checkpoint_prefixes for encoder in job.family.encoders)
    if not name:
        job.notes.append(f"model: none is named, so it is {usual}.")
        job.has_a_stock_model = True
        job.header["model"] = usual
    elif is_single_file and not loads_single_files:
        set_stock_model(job, usual)
    else:
        job.header["model"] = name
        if is_single_file and not job.is_unet:  # such a file may hold only the denoiser
            job.header["base_model"] = usual
        if name.lower().endswith(_UNREADABLE_SUFFIXES):
            job.notes.append("model: diffsweep can't load this kind of file. Name the model's .safetensors file.")


def set_stock_model(job: TrainingJob, name: str) -> None:
    """Puts a model from the Hub in the place of the single files that the trainer loads."""
    job.notes.append(f"model: its files are replaced by {name}.")
    job.has_a_stock_model = True
    job.header["model"] = name
