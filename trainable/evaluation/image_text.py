"""Prompt following by a CLIP or SigLIP model, for a user who names one, or who has no pictures of the base model."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import normalize
from transformers import AutoModel, AutoProcessor

from trainable.errors import InputError
from trainable.evaluation.sight import Sight
from trainable.models.downloads import model_folder

_MOST_PHOTOS = 8
_TEXT_INPUTS = ("input_ids", "attention_mask")
_USUAL_GAP = 0.06  # of the cosine, between a picture that follows a prompt and one that doesn't
_GAPS = (0.01, 0.03)  # at which a prompt starts to count, and counts in full


class ImageTextModel:
    """Embeds pictures and prompts. It stays on the CPU, where a few small pictures take no memory from training."""

    def __init__(self, name: str) -> None:
        folder = model_folder(name, "samples.prompt_model")
        try:
            self.model = AutoModel.from_pretrained(folder, use_safetensors=True).eval()
            self.processor = AutoProcessor.from_pretrained(folder)
        except (OSError, ValueError, ImportError) as error:
            raise InputError.at("samples.prompt_model", f"can't load {name}: {error}") from error

    @torch.no_grad()
    def pictures(self, pictures: Sequence[Image]) -> Tensor:
        """A unit vector for each picture."""
        inputs = self.processor(images=list(pictures), return_tensors="pt")
        return normalize(self.model.get_image_features(**inputs).pooler_output.float(), dim=-1)

    @torch.no_grad()
    def prompt(self, prompt: str) -> Tensor:
        """A unit vector for each piece of a prompt, which is cut where it is longer than the model reads."""
        length = self.model.config.text_config.max_position_embeddings
        tokens = self.processor.tokenizer(  # SigLIP was trained on padded text in lower case alone
            prompt.lower(), padding="max_length", max_length=length, truncation=True, return_overflowing_tokens=True
        )
        pieces = {name: torch.tensor(tokens[name]).view(-1, length) for name in _TEXT_INPUTS if name in tokens}
        return normalize(self.model.get_text_features(**pieces).pooler_output.float(), dim=-1)


class TextScale:
    """A prompt's scale by how well its text fits a picture, from the photos' fit to the base model's pictures'."""

    def __init__(self, model: ImageTextModel, prompt: str, photos: Sequence[Image], base: Sequence[Sight]) -> None:
        self.model, self.pieces = model, model.prompt(prompt)
        self.in_photos = self._fits(photos[:_MOST_PHOTOS])
        self.gap = fmean(map(self._lead, base)) if base else _USUAL_GAP
        self.clarity = float(np.interp(self.gap, _GAPS, [0, 1]))

    def position(self, sight: Sight) -> float:
        """Where a sample lies on it."""
        return self._lead(sight) / self.gap

    def has_the_photos_setting(self, sight: Sight) -> bool:
        """Never, since a prompt's fit can't tell what a sample shows instead."""
        return False

    def _lead(self, sight: Sight) -> float:
        """Over the photos, in the piece of the prompt where that is greatest: the others may describe the subject."""
        return float((self._fits(sight.frames) - self.in_photos).max())

    def _fits(self, pictures: Sequence[Image]) -> Tensor:
        return (self.model.pictures(pictures) @ self.pieces.T).mean(0)
