"""Textual inversion (Gal et al. 2022): new token vectors, and nothing else."""

import copy
from typing import Any, cast

import torch
from torch import Tensor, nn

from trainable.config import Recipe
from trainable.errors import InputError
from trainable.formats.kohya import KohyaFile
from trainable.models.model import Model
from trainable.models.source import ModelSource
from trainable.registry.families import Family, tokenizer_of


class _ExtendedEmbedding(nn.Module):
    """Keeps the new rows apart from the vocabulary, where weight decay can't reach the others."""

    def __init__(self, vocabulary: nn.Embedding, first_id: int, rows: Tensor) -> None:
        super().__init__()
        self.vocabulary, self.first_id = vocabulary, first_id
        # These come after the vocabulary, since an encoder takes its dtype from its first weight.
        self.new = nn.Embedding.from_pretrained(rows, freeze=False)

    def forward(self, ids: Tensor) -> Tensor:
        is_new = ids >= self.first_id
        known = self.vocabulary(ids.masked_fill(is_new, 0))
        new = self.new((ids - self.first_id).clamp(min=0))
        return torch.where(is_new[..., None], new.to(known.dtype), known)


class NewToken:
    """The adapter of a textual inversion: the placeholder's embeddings in each text encoder."""

    bypass = None

    def __init__(self, model: Model, recipe: Recipe) -> None:
        self.model = model
        token = str(recipe.placeholder_token)
        encoders = model.family.encoders
        self.tokenizers = {encoder.part: model.parts[encoder.tokenizer] for encoder in encoders}  # the originals
        self.parameters: dict[str, nn.Parameter] = {}
        for part, tokenizer in self.tokenizers.items():
            _refuse_a_known_word(token, tokenizer)
            self.parameters[f"{part}.rows"] = self._extend(part, tokenizer, recipe)
        self.file_keys = [token] if len(encoders) == 1 else [encoder.short_name for encoder in encoders]

    def _extend(self, part: str, tokenizer: Any, recipe: Recipe) -> nn.Parameter:
        """Teaches one encoder and a copy of its tokenizer the new tokens, and returns their vectors."""
        extended = copy.deepcopy(tokenizer)
        extended.add_tokens(recipe.new_tokens)
        encoder = self.model.parts[part]
        vocabulary = encoder.get_input_embeddings()
        initializer_ids = tokenizer.encode(recipe.initializer_token, add_special_tokens=False)
        start = vocabulary.weight[initializer_ids].float().mean(0)
        embedding = _ExtendedEmbedding(vocabulary, len(tokenizer), start.repeat(recipe.num_vectors, 1))
        encoder.set_input_embeddings(embedding)
        self.model.parts[tokenizer_of(part)] = extended
        return cast(nn.Parameter, embedding.new.weight)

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


def _refuse_a_known_word(token: str, tokenizer: Any) -> None:
    if token in tokenizer.get_vocab() or len(tokenizer.encode(token, add_special_tokens=False)) == 1:
        message = f"{token!r} is a word that the model knows. Use a new one, such as <my-dog>."
        raise InputError.at("train.placeholder_token", message)


def count_weights(denoiser: Any, source: ModelSource, recipe: Recipe) -> int:
    return 0


def to_kohya(exported: dict[str, Any], family: Family, recipe: Recipe) -> KohyaFile:
    if len(exported) > 1:  # one for each encoder, already under the names that A1111 reads
        return KohyaFile(exported, {})
    [vectors] = exported.values()
    return KohyaFile({"emb_params": vectors}, {})
