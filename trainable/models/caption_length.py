"""Which captions a model's text encoders would cut short."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from trainable.config import Recipe
from trainable.errors import InputError
from trainable.models.downloads import Download, is_on_the_hub
from trainable.models.source import ModelSource
from trainable.registry.families import TextEncoder

_START_AND_END = 2  # the tokens that a tokenizer adds around a caption


class Cut(NamedTuple):
    """The captions that are too long for one text encoder."""

    encoder: TextEncoder
    captions: list[str]
    without_the_placeholder: list[str]  # those of them that lose the placeholder token, or some of its vectors


def cut_captions(source: ModelSource, captions: Collection[str], recipe: Recipe) -> Iterator[Cut]:
    """Yields a `Cut` for each text encoder that would cut any of these captions."""
    texts = {caption: _as_encoded(caption, recipe) for caption in captions}
    for encoder in source.family.encoders:
        # A token is at least a byte, so short captions need no tokenizer, which is slow to import.
        most_bytes = encoder.tokens - _START_AND_END
        long_texts = {caption: text for caption, text in texts.items() if len(text.encode()) > most_bytes}
        if long_texts and source.has(encoder.tokenizer):
            cut = _cut_by(encoder, _load_tokenizer(source, encoder), long_texts, recipe)
            if cut.captions:
                yield cut


def _as_encoded(caption: str, recipe: Recipe) -> str:
    """Spells out a textual inversion's placeholder as a token for each of its vectors."""
    if not recipe.placeholder_token:
        return caption
    return caption.replace(recipe.placeholder_token, " ".join(recipe.new_tokens))


def _cut_by(encoder: TextEncoder, tokenizer: Any, texts: dict[str, str], recipe: Recipe) -> Cut:
    tokenizer.add_tokens(recipe.new_tokens)
    placeholder_ids = set()
    if recipe.placeholder_token:
        placeholder_ids = set(tokenizer.convert_tokens_to_ids(list(recipe.new_tokens)))

    cut = Cut(encoder, [], [])
    ids_of_each = tokenizer(list(texts.values()), verbose=False).input_ids
    for caption, ids in zip(texts, ids_of_each, strict=True):
        if len(ids) <= encoder.tokens:
            continue
        cut.captions.append(caption)
        kept_ids = ids[: encoder.tokens - 1]  # the last place goes to the end token
        lost_ids = set(ids) - set(kept_ids)
        if placeholder_ids & lost_ids:
            cut.without_the_placeholder.append(caption)
    return cut


def _load_tokenizer(source: ModelSource, encoder: TextEncoder) -> Any:
    import transformers

    folder, part = source.base, encoder.tokenizer
    if is_on_the_hub(source.base):
        folder = Download.choose(source.base, source.revisions[source.base], "model", {part: ()}).fetch()
    _, class_name = source.index[part]
    try:
        loaded = getattr(transformers, class_name).from_pretrained(folder, subfolder=part)
    except (OSError, ValueError, ImportError) as error:
        raise InputError.at("model", f"can't load the {part} of {source.base}: {error}") from error
    return getattr(loaded, "tokenizer", loaded)  # FLUX.2 dev has a processor in its place
