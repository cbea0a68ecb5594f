"""Whether a picture shows what its prompt asked for: whether that prompt fits it better than its rivals do."""

from collections.abc import Sequence
from typing import Protocol

import torch
from accelerate import Accelerator
from PIL.Image import Image
from torch import Tensor
from transformers import AutoModel, AutoProcessor

from trainable.cache.encodings import Cache, Prompt
from trainable.config import Recipe
from trainable.data.images import Picture
from trainable.errors import InputError
from trainable.formats.buckets import local_name
from trainable.messages import JUDGED_LEVELS
from trainable.models.model import pictures_a_pass


class PromptJudge(Protocol):
    """Anything that can say which of several prompts a picture shows."""

    def misfits(self, picture: Image, prompts: Sequence[str]) -> Tensor:
        """How badly each prompt fits the picture. Only their order and spacing count."""


def following(misfits: Tensor) -> float:
    """How well a picture follows the first prompt: 1 if that fits best, and 0 if no better than the middle one.

    A near miss counts for nearly 1, since a training caption such as `a sks dog` is also true of a right picture.
    """
    best, middle = misfits.min(), misfits.quantile(0.5)
    return 1.0 if misfits[0] == best else ((middle - misfits[0]) / (middle - best)).clamp(0, 1).item()


class DenoisingJudge:
    """Asks the base model, which denoises a picture best under the prompt that it shows (Li et al. 2023).

    The model is in its judging phase, with its adapter off.
    """

    def __init__(self, cache: Cache, baseline: Recipe, accelerator: Accelerator) -> None:
        self.cache, self.baseline, self.accelerator = cache, baseline, accelerator

    def misfits(self, picture: Image, prompts: Sequence[str]) -> Tensor:
        """The log of the denoising loss under each prompt."""
        cache, model = self.cache, self.cache.model
        encoded = model.code.encode_image(model.parts, Picture(picture, None, picture.size[::-1], (0, 0)))
        encoded = {name: tensor.cpu() for name, tensor in encoded.items()}
        rows = [
            cache.row(encoded, Prompt(prompt), level, seed)
            for prompt in prompts
            for seed, level in enumerate(JUDGED_LEVELS)
        ]
        at_once = pictures_a_pass(picture.size)
        with self.accelerator.autocast():
            batches = (cache.collated(rows[start : start + at_once], []) for start in range(0, len(rows), at_once))
            losses = torch.cat([model.losses(batch, self.baseline) for batch in batches])
        return losses.view(len(prompts), -1).log().mean(1).cpu()


class ImageTextJudge:
    """Asks a CLIP or SigLIP model which prompt a picture shows."""

    def __init__(self, name: str, device: torch.device) -> None:
        try:
            name = local_name(name)
            self.model = AutoModel.from_pretrained(name, use_safetensors=True).to(device).eval()
            self.processor = AutoProcessor.from_pretrained(name)
        except (OSError, ValueError, ImportError) as error:
            raise InputError.at("samples.prompt_model", f"can't load {name}: {error}") from error

    def misfits(self, picture: Image, prompts: Sequence[str]) -> Tensor:
        """The negated logit of each prompt."""
        length = self.model.config.text_config.max_position_embeddings  # SigLIP was trained on padded text alone
        inputs = self.processor(
            text=list(prompts),
            images=picture,
            padding="max_length",
            max_length=length,
            truncation=True,
            return_tensors="pt",
        )
        return -self.model(**inputs.to(self.model.device)).logits_per_image[0].float().cpu()
