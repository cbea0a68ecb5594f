"""Textual inversion (Gal et al. 2022): new token vectors, and nothing else."""

import copy
from typing import Any, cast

import torch
from torch import Tensor, nn

from trainable.config import Recipe
from trainable.errors import InputError, Problem
from trainable.formats.kohya import KohyaFile
from trainable.models.model import Model
from trainable.models.source import ModelSource
from trainable.registry.families import Family, tokenizer_of


class _ExtendedEmbedding(nn.Module):
    """Keeps the new rows apart from the vocabulary, where weight decay can't reach the others."""

    def __init__(self, vocabulary: nn.Embedding, first_id: int, rows: Tensor) -> None:
        super().__init__()
        self.vocabulary, self.first_id = vocabulary, first_id
        self.new = nn.Embedding.from_pretrained(rows, freeze=False)  # second: an encoder's type is its first weight's

    def forward(self, ids: Tensor) -> Tensor:
        is_new = ids >= self.first_id
        known = self.vocabulary(ids.masked_fill(is_new, 0))
        new = self.new((ids - self.first_id).clamp(min=0))
        return torch.where(is_new[..., None], new.to(known.dtype), known)


class NewToken:
    """The adapter of a textual inversion: the placeholder's embeddings in each text encoder."""

    bypass = None

    def __init__(self, model: Model, recipe: Recipe) -> None:
        self.model, token = model, str(recipe.placeholder_token)
        encoders = model.family.encoders
        self.tokenizers = {encoder.part: model.parts[encoder.tokenizer] for encoder in encoders}
        self.parameters: dict[str, nn.Parameter] = {}
        for name, original in self.tokenizers.items():
            if token in original.get_vocab() or len(original.encode(token, add_special_tokens=False)) == 1:
                message = f"{token!r} is a word that the model knows. Use a new one, such as <my-dog>."
                raise InputError(Problem(message, "train.placeholder_token"))
            tokenizer: Any = copy.deepcopy(original)
            tokenizer.add_tokens(recipe.new_tokens)
            vocabulary = model.parts[name].get_input_embeddings()
            start = vocabulary.weight[original.encode(recipe.initializer_token, add_special_tokens=False)]
            embedding = _ExtendedEmbedding(
                vocabulary, len(original), start.float().mean(0).repeat(recipe.num_vectors, 1)
            )
            model.parts[name].set_input_embeddings(embedding)
            model.parts[tokenizer_of(name)] = tokenizer
            self.parameters[f"{name}.rows"] = cast(nn.Parameter, embedding.new.weight)
        self.file_keys = [token] if len(encoders) == 1 else [encoder.short_name for encoder in encoders]

    def export(self) -> dict[str, Tensor]:
        return dict(zip(self.file_keys, self.parameters.values(), strict=True))

    @torch.no_grad()
    def load(self, exported: dict[str, Tensor]) -> None:
        for key, rows in self.export().items():
            rows.copy_(exported[key])

    def detach(self) -> None:
        for name, tokenizer in self.tokenizers.items():
            encoder = self.model.parts[name]
            encoder.set_input_embeddings(encoder.get_input_embeddings().vocabulary)
            self.model.parts[tokenizer_of(name)] = tokenizer


attach = NewToken


def count_weights(denoiser: Any, source: ModelSource, recipe: Recipe) -> int:
    return 0


def to_kohya(exported: dict[str, Any], family: Family, recipe: Recipe) -> KohyaFile:
    return KohyaFile(exported if len(exported) > 1 else {"emb_params": next(iter(exported.values()))}, {})
