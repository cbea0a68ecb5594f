"""What a job trains: its adapter, and perhaps the text encoder."""

import math

from search.trainers.job import TrainingJob
from trainable.config import MAX_RANK
from trainable.registry.methods import LORA_VARIANTS
from trainable.registry.optimizers import OPTIMIZERS

Targets = str | list[str] | None  # as `train.lora_targets` takes them


def set_adapter(job: TrainingJob, rank: int, alpha: float | None, targets: Targets, init: str = "kaiming") -> None:
    # To the trainers, an alpha of 0 means the rank. One that is left unset goes on following the rank in the search.
    if alpha in (0, rank):
        alpha = None
    job.train |= {"lora_rank": rank, "lora_alpha": alpha, "lora_targets": targets, "lora_init": init}


def set_start(job: TrainingJob, path: str, takes_its_rank: bool = False) -> None:
    """Names the LoRA that the run goes on from, if there is one. The adapter must be set already."""
    job.train["start_from"] = path or None
    if path and takes_its_rank:
        job.train |= {"lora_rank": None, "lora_alpha": None}
        job.notes.append(
            "dim_from_weights: the rank is read from that LoRA. If its alpha differs, set train.lora_alpha."
        )


def set_lokr(job: TrainingJob, factor: float | None, has_full_matrices: bool) -> None:
    """Makes the adapter a LoKr. The adapter and the text encoder must be set already."""
    rank = job.train["lora_rank"]
    if has_full_matrices or (rank and rank > MAX_RANK):  # a huge rank is the usual way to ask for them
        job.train |= {"lora_rank": MAX_RANK, "lora_alpha": None}
    job.train |= {
        "lora_variant": "lokr",
        "lokr_factor": int(factor) if factor and factor > 1 else None,
        "lora_init": None,
        "text_encoder_lr": None,
    }
    if job.is_unet and isinstance(job.train["lora_targets"], list):
        job.train["lora_targets"] = "blocks"
        job.notes.append("lora_targets: a LoKr adapts the linear layers of every block here, and no convolution.")
    for key in LORA_VARIANTS["lokr"].cannot_use:
        value = job.train.pop(key, None)
        if value:
            job.notes.append(f"{key}: a LoKr is trained without it here.")


def note_convolutions(job: TrainingJob, rank: int, alpha: float, rank_key: str) -> None:
    """Notes where a trainer's rank and alpha for convolutions differ from the adapter's, which must be set already."""
    adapter_rank = job.train["lora_rank"]
    adapter_scale = (job.train["lora_alpha"] or adapter_rank) / adapter_rank
    scale = alpha / rank
    if rank != adapter_rank:
        job.notes.append(f"{rank_key}: convolutions get the rank of {adapter_rank} too, instead of {rank}.")
    if not math.isclose(scale, adapter_scale):
        job.notes.append(f"conv_alpha: convolutions get the scale of {adapter_scale:g} too, instead of {scale:g}.")


def set_text_encoder(job: TrainingJob, is_trained: bool, rate: float | None, trains_its_mlp: bool = True) -> None:
    """Sets whether the text encoder is trained, and at what rate. The optimizer must be set already."""
    if not is_trained or not job.family.trainable_encoders:
        return
    shares_the_rate = rate == job.train["learning_rate"] or OPTIMIZERS[job.train["optimizer"]].finds_its_rate
    job.train |= {"train_text_encoder": True, "text_encoder_lr": None if shares_the_rate else rate}
    if trains_its_mlp:
        job.notes.append(f"train_text_encoder: only CLIP's attention is trained, and {job.trainer} adds its MLP.")
