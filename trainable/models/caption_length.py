"""Which captions a model's text encoders would cut short."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from trainable.config import Recipe
from trainable.errors import InputError
from trainable.models.downloads import Download, is_on_the_hub
from trainable.models.source import ModelSource
from trainable.registry.families import TextEncoder


class Cut(NamedTuple):
    """The captions that are too long for one text encoder."""

    encoder: TextEncoder
    captions: list[str]
    without_the_placeholder: list[str]  # those that lose it, or some of its vectors


def cut_captions(source: ModelSource, captions: Collection[str], recipe: Recipe) -> Iterator[Cut]:
    """A token is at least a byte, so short captions need no tokenizer, which is slow to import."""
    token = recipe.placeholder_token
    for encoder in source.family.encoders:
        vectors = " ".join(recipe.new_tokens)
        spelled = {each: each.replace(token, vectors) if token else each for each in captions}
        long = {each: text for each, text in spelled.items() if len(text.encode()) + 2 > encoder.tokens}
        if not long or not source.has(encoder.tokenizer):
            continue
        tokenizer = _tokenizer(source, encoder)
        tokenizer.add_tokens(recipe.new_tokens)
        new_ids = set(tokenizer.convert_tokens_to_ids(vectors.split())) if token else set()
        ids = dict(zip(long, tokenizer(list(long.values()), verbose=False).input_ids, strict=True))
        if cut := [each for each in long if len(ids[each]) > encoder.tokens]:
            lost = [each for each in cut if new_ids & {*ids[each]} - {*ids[each][: encoder.tokens - 1]}]
            yield Cut(encoder, cut, lost)


def _tokenizer(source: ModelSource, encoder: TextEncoder) -> Any:
    import transformers

    folder, name = source.base, encoder.tokenizer
    if is_on_the_hub(folder):
        folder = Download.choose(folder, source.revisions[folder], "model", {name: ()}).fetch()
    try:
        loaded = getattr(transformers, source.index[name][1]).from_pretrained(folder, subfolder=name)
        return getattr(loaded, "tokenizer", loaded)  # FLUX.2 dev has a processor in its place
    except (OSError, ValueError, ImportError) as error:
        raise InputError.at("model", f"can't load the {encoder.tokenizer} of {source.base}: {error}") from error
